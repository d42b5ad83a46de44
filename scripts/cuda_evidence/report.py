"""Prints the static figures of every kernel on every architecture, and fails if one breaks a rule."""

import sys
from collections.abc import Sequence

from . import rules
from .build import ROOT, can_disassemble, compiled_kernels
from .kernel import Kernel
from .table import print_table

HEADINGS = ["kernel", "sm", "registers", "local", "occupancy", "KiB", "loads", "per element", "budget", "verdict"]


def row(kernel: Kernel) -> list[str]:
    occupancy = kib = loads = instructions = budget = "-"
    if path := rules.fast_path(kernel):
        occupancy = f"{rules.resident_threads(kernel, path) / rules.THREADS_PER_SM:.0%}"
        budget = f"{rules.budget(kernel, path):.1f}"
        kib = f"{rules.kib_in_flight(kernel, path):.0f}"
        loads = instructions = "?"
        if kernel.sass is not None:
            loads = str(rules.least_loads_in_flight(kernel.sass, path))
            instructions = f"{rules.instructions_per_element(kernel.sass, path):.1f}"
    faults = "; ".join(rules.faults(kernel))
    figures = map(str, (kernel.architecture, kernel.registers, kernel.local_bytes))
    return [kernel.name, *figures, occupancy, kib, loads, instructions, budget, f"FAILED: {faults}" if faults else "ok"]


def report(kernels: Sequence[Kernel]) -> bool:
    print_table([HEADINGS, *map(row, kernels)])
    idle = list(rules.idle_rules(kernels))
    for fault in idle:
        print(f"FAILED: {fault}")
    if any(kernel.sass is None for kernel in kernels):
        print(
            "UNCHECKED, without cuobjdump and nvdisasm: access widths, the order of loads, instruction counts,"
            " and flags on architectures that have no PTX"
        )
    failed = sum(any(rules.faults(kernel)) for kernel in kernels)
    print(f"{len({kernel.name for kernel in kernels})} kernels, {len(kernels)} compilations, {failed} failed")
    return not failed and not idle


if __name__ == "__main__":
    sys.exit(0 if report(compiled_kernels(ROOT / "build", with_sass=can_disassemble())) else 1)
