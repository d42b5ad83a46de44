#!/usr/bin/env python3
"""Runs the cases of a bench result file in PyTorch, and writes their times in the same format."""

import argparse
import contextlib
import ctypes
import math
import os
import re
import signal
import sys
from pathlib import Path

import bench_results
import peer_results
from bench_results import SECONDS_PER_UNIT, BenchCase, BenchResults, Json, UsageError

# That of the build or the bundle goes before an installed one.
ROOT = Path(__file__).resolve().parents[2]
for folder in (ROOT / "python", Path(os.environ.get("LAYERBENCH_BUILD", ROOT / "build"), "python")):
    if (folder / "layerbench/liblayerbench.so").exists():
        sys.path.insert(0, str(folder))

INTERRUPTED = 130


def positive_seconds(text: str) -> float:
    try:
        seconds = float(text.removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive number of seconds")
    return seconds


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog="See docs/pytorch.md.")
    parser.add_argument("result", type=Path, metavar="RESULT.json", help="written by bench --benchmark_out")
    parser.add_argument("-o", "--out", type=Path, metavar="OUT.json", help="where to write PyTorch's results")
    parser.add_argument("--mode", choices=["eager", "compiled"], default="eager", help="default: eager")
    parser.add_argument("--filter", default="", metavar="REGEX", help="run only the cases whose names match")
    parser.add_argument(
        "--min_time", type=positive_seconds, default=1.0, metavar="SECONDS", help="wall time per case (default: 1)"
    )
    return parser.parse_args()


def select(cases: list[BenchCase], pattern: str) -> list[BenchCase]:
    for flags in (0, re.IGNORECASE):
        try:
            selected = [case for case in cases if re.search(pattern, case.name, flags)]
        except re.error as error:
            raise UsageError(f"--filter '{pattern}' is not a regular expression: {error}") from error
        if selected:
            return selected
    raise UsageError(f"--filter '{pattern}' matches none of the {len(cases)} cases")


def note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


class Table:
    def __init__(self, cases: list[BenchCase], mode: str) -> None:
        self.width = max(len(case.short_name) for case in cases)
        self.line("Case", f"{'bench (us)':>14}{f'{mode} (us)':>16}{'PyTorch/bench':>16}")
        print("-" * (self.width + 46))

    def line(self, name: str, text: str) -> None:
        print(f"{name:<{self.width}}{text}", flush=True)

    def add(self, case: BenchCase, rows: list[Json]) -> None:
        bench = f"{1e6 * case.seconds:14.2f}" if case.seconds else f"{'-':>14}"
        row = next((row for row in rows if row.get("aggregate_name") == "median"), rows[0])
        if seconds := row["real_time"] * SECONDS_PER_UNIT[case.time_unit]:
            ours = f"{1e6 * seconds:16.2f}{seconds / case.seconds:16.2f}"
        else:
            ours = f"  skipped: {row['skip_message']}" if "skipped" in row else f"  ERROR: {row['error_message']}"
        self.line(case.short_name, bench + ours)


def load_nvidias_libraries() -> None:
    """gpu-check names those that a bundle needs. PyTorch has loaded its own, and they serve if they are as new."""
    for path in filter(None, os.environ.get("LAYERBENCH_LIBRARIES", "").split(":")):
        with contextlib.suppress(OSError):
            ctypes.CDLL(Path(path).name)
            continue
        ctypes.CDLL(path)


def measure(source: BenchResults, name: str, *flags: str) -> Json:
    import layerbench

    device = f"--backend={source.backend}", f"--threads={source.threads}", f"--seed={source.seed}"
    return layerbench._document([f"--case={name}", *device, "--no_roofline", *flags])


def steps_of(source: BenchResults, case: BenchCase, impl: str, min_time: float) -> list[list[Json]]:
    """The repetitions of each simple case in it."""
    from layerbench import UsageError as Refusal

    def skipped(reason: str) -> list[list[Json]]:
        return [[{"skipped": True, "skip_message": reason}]]

    if not case.seconds:
        return skipped("bench did not measure it")
    is_layer = case.name.startswith("Layer/")
    if re.search("/comm:" if is_layer else "/(ranks|tp):", case.name):
        return skipped("the peer runs no communication")
    if is_layer and (not case.steps or any(step.startswith(("Copy/", "BatchedGemm/")) for step in case.steps)):
        return skipped("the peer doesn't regroup heads or tokens")
    options = "".join(re.findall(r"/(?:cache|launch):\w+", case.name))
    names = [step + options for step in case.steps] if is_layer else [re.sub(r"/impl:[^/]+", "", case.short_name)]
    # Our own kernel is raced beside it, and has a budget too.
    flags = [f"--benchmark_min_time={min_time / 2 / len(names)}", f"--benchmark_time_unit={case.time_unit}"]
    flags += [f"--benchmark_repetitions={case.repetitions}", f"--benchmark_min_warmup_time={case.settle_seconds}"]
    try:
        documents = [measure(source, f"{name}/impl:{impl}", *flags) for name in names]
    except Refusal as error:
        return skipped("PyTorch has no such operator" if re.search(f"'(impl|{impl})'", str(error)) else str(error))
    return [[row for row in one["benchmarks"] if row["run_type"] == "iteration"] for one in documents]


def start(source: BenchResults, mode: str) -> tuple[str, Json]:
    """Returns the implementation's name, and the context of a run."""
    try:
        from layerbench import pytorch  # late, so that --help and bad input need neither package
    except ImportError as error:
        raise UsageError("layerbench's Python package is not built or installed; see docs/pytorch.md") from error
    pytorch.restart_with_tuned_heap()
    try:
        import torch
    except (ImportError, OSError) as error:
        raise UsageError(f"{sys.executable} can't import torch ({error}); see docs/pytorch.md") from error
    if source.backend == "cuda" and not torch.cuda.is_available():
        raise UsageError(f"the results are from CUDA, and torch {torch.__version__} has no GPU here")
    pytorch.register(mode)
    try:
        load_nvidias_libraries()
        own = measure(source, "Spin/us:1", "--benchmark_min_time=3x", "--benchmark_repetitions=1")["context"]
    except (OSError, RuntimeError, ValueError) as error:
        raise UsageError(str(error)) from error
    if own["device"] != source.context.get("device"):
        note(f"bench measured '{source.context.get('device')}' and this is '{own['device']}'")
    if source.context.get("ranks", 1) != 1:
        note(f"bench ran {source.context['ranks']} ranks side by side; PyTorch runs as one of them, alone")
    if source.context.get("dry_run"):
        note("bench's times come from a dry run, so the ratios mean little")
    return pytorch.NAMES[mode], peer_results.context_of(source, own, mode)


def run(arguments: argparse.Namespace) -> int:
    source = bench_results.read(arguments.result)
    cases = select(source.cases, arguments.filter)
    if arguments.out:
        peer_results.check_writable(arguments.out, arguments.result)
    impl, context = start(source, arguments.mode)
    finished: list[list[Json]] = []

    def save() -> list[Json]:
        rows = [row for one in finished for row in one]
        if arguments.out and rows:
            peer_results.write(arguments.out, context | {"complete": len(finished) == len(cases)}, rows)
        return rows

    try:
        table = Table(cases, arguments.mode)
        for index, case in enumerate(cases):
            finished.append(peer_results.rows_of(index, case, steps_of(source, case, impl, arguments.min_time)))
            table.add(case, finished[-1])
            if arguments.out and (arguments.out.is_file() or not os.path.lexists(arguments.out)):
                save()  # a crash in PyTorch ends the process at once
    except KeyboardInterrupt:
        note(f"interrupted after {len(finished)} of {len(cases)} cases")
        return INTERRUPTED
    finally:
        for ending in (signal.SIGINT, signal.SIGTERM):
            signal.signal(ending, signal.SIG_IGN)  # a second Ctrl-C must not cut the file off
        rows = save()
    return int(any("error_occurred" in row for row in rows) or all("skipped" in row for row in rows))


def main() -> int:
    arguments = parse_arguments()
    for name in [name for name in os.environ if name.startswith("BENCHMARK_")]:
        del os.environ[name]  # they are meant for bench, whose result file BENCHMARK_OUT names
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return run(arguments)
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return 1


if __name__ == "__main__":
    sys.exit(main())
