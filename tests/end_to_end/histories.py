"""Made-up nightly runs and their page, for the tests of history and dashboard."""

import json
import math
import random
from datetime import datetime, timedelta, timezone

import pytest
from conftest import Executable

report = Executable("bench-report")


def date_of(night):
    return (datetime(2026, 1, 1, 2, tzinfo=timezone.utc) + timedelta(days=night)).isoformat()


def revision_of(night):
    return f"{night:04}abcdef12"


def noisy(levels, noise=0.01, seed=0):
    """Times with log-normal noise; None stays a gap, and a dict the fields of a row."""
    generator = random.Random(seed)
    return [x * math.exp(generator.gauss(0, noise)) if isinstance(x, int | float) else x for x in levels]


def failed(message):
    return {"real_time": 0, "error_occurred": True, "error_message": message}


def skipped(message):
    return {"real_time": 0, "skipped": True, "skip_message": message}


def disturbed(time, form="list"):
    """As this version writes it, or as older ones did."""
    label = "tile 64; disturbed: a thread had to wait for a core"
    return {"real_time": time} | {"list": {"caveats": ["ungated", "disturbed"]}, "label": {"label": label}}[form]


def write_run(path, cases, night=0, **context):
    """`cases` gives each name its microseconds, its row's fields, or None to leave it out."""
    rows = [
        {"name": f"{name}/manual_time", "run_type": "iteration", "iterations": 10, "time_unit": "us"}
        | (value if isinstance(value, dict) else {"real_time": value})
        for name, value in cases.items()
        if value is not None
    ]
    usual = {"layerbench_format": 1, "machine": "node", "device": "Chip", "ranks": 1, "threads": 2}
    usual |= {"date": date_of(night), "revision": revision_of(night), "revision_date": date_of(night)}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"context": usual | context, "benchmarks": rows}, indent=2))
    return path


def write_history(folder, series, context=lambda night: {}):
    """`series` gives each name a value for every night."""
    for night, values in enumerate(zip(*series.values(), strict=True)):
        write_run(folder / f"{night}.json", dict(zip(series, values, strict=True)), night, **context(night))
    return folder


def page_of(source, *flags):
    page = source.parent / f"{source.stem}.html"
    run = report("dashboard", source, "-o", page, *flags)
    if "this build has no Chart.js" in run.err:
        pytest.skip("built without Chart.js")
    assert run.status == 0, run.err
    return page


def work(time, flops, size, **counters):
    rates = {"TFLOP/s": flops / time / 1e6, "GB/s": size / time / 1e3}
    return {"real_time": time, "flop_count": flops, "bytes_moved": size} | rates | counters
