"""Writes PyTorch's times under bench's names, so that the two files can be compared."""

import json
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median, stdev

from bench_results import SECONDS_PER_UNIT, BenchCase, BenchResults, Json, UsageError

AGGREGATES: dict[str, Callable[[list[float]], float]] = {
    "mean": fmean,
    "median": median,
    "stddev": stdev,
    "cv": lambda values: stdev(values) / fmean(values) if any(values) else 0.0,
}
ADDED_UP = ("real_time", "cpu_time", "min_us", "mean_us", "p95_us", "page_faults")


def context_of(source: BenchResults, own: Json, mode: str) -> Json:
    """bench's context, with all that describes the run itself replaced."""
    kept = ("date", "host_name", "load_avg", "device", "ranks", "placement", "dry_run", "versions", "cache_bytes")
    tuning = ("GLIBC_TUNABLES", "LD_PRELOAD", "OMP_", "MKL_", "ONEDNN_", "PYTORCH_", "CUDA_VISIBLE_DEVICES")
    return (
        source.context
        | {key: own[key] for key in kept}
        | {
            "peer": "pytorch",
            "peer_mode": mode,
            "executable": sys.argv[0],
            # A label of its own keeps these times out of bench's history.
            "machine": f"{source.context.get('machine', own['device'])} (PyTorch {mode})",
            "revision": f"torch {own['versions']['torch']}",
            "revision_title": "",
            "command_line": shlex.join(sys.argv),
            "environment": {name: value for name, value in os.environ.items() if name.startswith(tuning)},
        }
    )


def _figures(case: BenchCase, steps: tuple[Json, ...]) -> dict[str, float]:
    figures = {key: sum(step[key] for step in steps) for key in ADDED_UP if key in steps[0]}
    seconds = figures["real_time"] * SECONDS_PER_UNIT[case.time_unit]
    figures |= {
        "flop_count": case.flop_count,
        "bytes_moved": case.bytes_moved,
        "TFLOP/s": case.flop_count / seconds / 1e12,
        "GB/s": case.bytes_moved / seconds / 1e9,
        "noise_pct": sum(step["noise_pct"] * step["real_time"] for step in steps) / figures["real_time"],
        "samples": min(step["samples"] for step in steps),
        "verified": min(step["verified"] for step in steps),
        "disturbed": max(step["disturbed"] for step in steps),
    }
    if case.roofline_seconds > 0:
        figures["roofline_pct"] = 100 * case.roofline_seconds / seconds
    if case.settle_seconds > 0:
        figures["settle_s"] = case.settle_seconds
    return figures


def rows_of(index: int, case: BenchCase, steps: list[list[Json]]) -> list[Json]:
    """From the repetitions of each of the simple cases that it consists of."""
    common: Json = {"name": case.name, "family_index": index, "per_family_instance_index": 0, "run_name": case.name}
    common |= {"run_type": "iteration", "repetitions": case.repetitions, "threads": 1, "time_unit": case.time_unit}
    measured = [row for step in steps for row in step]
    for flag, message in ("error_occurred", "error_message"), ("skipped", "skip_message"):
        if found := [row[message] for row in measured if row.get(flag)]:
            zeros = dict.fromkeys(["repetition_index", "iterations", "real_time", "cpu_time"], 0)  # for compare.py
            return [common | zeros | {flag: True, message: found[0]}]

    labels = [row["label"] for row in measured if row.get("label")] + ["the sum of its steps"] * (len(steps) > 1)
    caveats = sorted({caveat for row in measured for caveat in row.get("caveats", ())})
    notes = {"steps": case.steps, "label": "; ".join(dict.fromkeys(labels)), "caveats": caveats}
    common |= {key: value for key, value in notes.items() if value}
    figures = [_figures(case, repetition) for repetition in zip(*steps, strict=True)]
    rows = [common | {"repetition_index": i, "iterations": one["samples"]} | one for i, one in enumerate(figures)]
    if len(rows) == 1:
        return rows
    aggregates = [
        common
        | {"name": f"{case.name}_{name}", "run_type": "aggregate", "aggregate_name": name, "iterations": len(rows)}
        | {"aggregate_unit": "percentage" if name == "cv" else "time"}
        | {key: statistic([one[key] for one in figures]) for key in figures[0]}
        for name, statistic in AGGREGATES.items()
    ]
    return aggregates if case.aggregates_only else rows + aggregates


def check_writable(path: Path, source: Path) -> None:
    """Finds out before the run, and leaves the path as it was."""
    try:
        existed = os.path.lexists(path)
        if path.exists() and path.samefile(source):
            raise UsageError(f"{path} is the input; name another output")
        if not path.is_fifo():
            path.open("a").close()
        if not existed:
            path.unlink()
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}") from error


def write(path: Path, context: Json, rows: list[Json]) -> None:
    # Strict JSON has no NaN, which a context copied from an edited file may hold.
    document = json.loads(json.dumps({"context": context, "benchmarks": rows}), parse_constant=lambda _: None)
    try:
        path.write_text(json.dumps(document, indent=2) + "\n")
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}") from error
