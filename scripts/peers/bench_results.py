"""Reads the result file that PyTorch is compared with."""

import gzip
import json
import math
import zlib
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

Json = dict[str, Any]

FORMAT = 1
SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}


class UsageError(Exception):
    """Bad flags or input."""


@dataclass(frozen=True)
class BenchCase:
    name: str
    time_unit: str
    seconds: float = 0  # 0 if bench skipped the case or it failed
    flop_count: int = 0
    bytes_moved: int = 0
    roofline_seconds: float = 0
    settle_seconds: float = 0  # bench's least warm-up
    steps: tuple[str, ...] = ()
    repetitions: int = 1
    aggregates_only: bool = False

    @property
    def short_name(self) -> str:
        return self.name.removesuffix("/manual_time")


@dataclass(frozen=True)
class BenchResults:
    context: Json
    cases: list[BenchCase]
    backend: str
    threads: int
    seed: int


def _load(path: Path) -> Any:
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"can't read {path}: {getattr(error, 'strerror', None) or error}") from error
    if not data.strip():
        raise UsageError(f"{path} is empty")
    try:
        return json.loads(data)  # given bytes, this takes a byte order mark too
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is cut off or not JSON: {error}") from error


def _case(name: str, rows: list[Json]) -> BenchCase:
    unit = rows[0]["time_unit"]
    scale = SECONDS_PER_UNIT[unit]
    measured = [row for row in rows if not row.get("skipped") and not row.get("error_occurred")]
    iterations = [row for row in measured if row["run_type"] == "iteration"]
    timed = iterations or [row for row in measured if row["aggregate_name"] == "median"]
    if not timed or any(row.get("error_occurred") for row in rows):
        return BenchCase(name, unit)
    if not all(0 < row["real_time"] < math.inf for row in timed):
        raise ValueError(f"{name} has no positive time")
    first = timed[0]
    if not 0 <= first.get("settle_s", 0) < math.inf:
        raise ValueError(f"{name} has no valid settle_s")
    return BenchCase(
        name,
        unit,
        seconds=median(row["real_time"] for row in timed) * scale,
        flop_count=int(first["flop_count"]),
        bytes_moved=int(first["bytes_moved"]),
        roofline_seconds=first.get("roofline_pct", 0) / 100 * first["real_time"] * scale,
        settle_seconds=first.get("settle_s", 0),
        steps=tuple(str(step) for step in first.get("steps", ())),
        repetitions=max(1, int(first["repetitions"])),
        aggregates_only=not iterations,
    )


def read(path: Path) -> BenchResults:
    document = _load(path)
    context = document.get("context") if isinstance(document, dict) else None
    if not isinstance(context, dict) or "layerbench_format" not in context:
        raise UsageError(f"{path} is not a result file of bench: its context has no layerbench_format")
    if context["layerbench_format"] != FORMAT:
        raise UsageError(f"{path} has format {context['layerbench_format']!r}, and this script reads {FORMAT}")
    if context.get("emulated"):
        raise UsageError(f"{path} comes from the emulator, whose times mean nothing")
    if context.get("peer"):
        raise UsageError(f"{path} was written by a peer; give the file that bench wrote")
    try:
        if context["backend"] not in ("cpu", "cuda") or int(context["threads"]) < 1:
            raise ValueError(f"back end {context['backend']!r} with {context['threads']} threads")
        rows_by_name: dict[str, list[Json]] = {}
        for row in document["benchmarks"]:
            rows_by_name.setdefault(str(row["run_name"]), []).append(row)
        cases = [_case(name, rows) for name, rows in rows_by_name.items()]
        if not any(case.seconds for case in cases):
            raise UsageError(f"{path} has no measured case")
        seed = int(context.get("seed", 0)) % 2**64
        return BenchResults(context, cases, context["backend"], int(context["threads"]), seed)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise UsageError(f"{path} is damaged: {'it lacks ' if isinstance(error, KeyError) else ''}{error}") from error
