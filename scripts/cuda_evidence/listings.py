"""Parsers of what ptxas and cuobjdump print. Kernels are keyed by architecture and symbol."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .kernel import Instruction

Key = tuple[int, str]


class Resources(NamedTuple):
    registers: int
    shared_bytes: int
    local_bytes: int


def sections(heading: str, text: str) -> Iterator[tuple[str, str]]:
    """Each match of the heading's one group, with the text up to the next."""
    parts = re.split(heading, text)
    return zip(parts[1::2], parts[2::2], strict=True)


def functions(architecture_heading: str, function_heading: str, text: str) -> Iterator[tuple[Key, str]]:
    for architecture, listing in sections(architecture_heading, text):
        for symbol, body in sections(function_heading, listing):
            yield (int(architecture), symbol), body


def number(pattern: str, text: str) -> int:
    found = re.search(pattern, text)
    if found is None:
        raise ValueError(f"no '{pattern}' in: {text}")
    return int(found[1])


def ptxas_resources(log: str) -> dict[Key, Resources]:
    resources = {}
    for heading, body in sections(r"Compiling entry function ('\S+' for 'sm_\d+)", log):
        shared = number(r"(\d+) bytes smem", body) if "bytes smem" in body else 0
        local = max(number(r"(\d+) bytes stack frame", body), number(r"(\d+) bytes spill stores", body))
        key = number(r"'sm_(\d+)", heading), heading.split("'")[1]
        resources[key] = Resources(number(r"Used (\d+) registers", body), shared, local)
    return resources


def recorded_resources(dump: str) -> dict[Key, Resources]:
    """The figures of ptxas's report, as it records them in the object."""
    return {
        key: Resources(
            number(r"REG:(\d+)", body),
            number(r"SHARED:(\d+)", body),
            number(r"STACK:(\d+)", body) + number(r"LOCAL:(\d+)", body),
        )
        for key, body in functions(r"arch = sm_(\d+)", r"Function (\S+):", dump)
    }


def ptx_entries(text: str) -> dict[Key, str]:
    return dict(functions(r"\.target sm_(\d+)", r"\.entry (\w+)", text))


def instructions(listing: str) -> tuple[Instruction, ...]:
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)([^;]*);", listing)
    code = [(int(address, 16), opcode, operands) for address, opcode, operands in lines if opcode != "NOP"]
    branches = [(int(operands.split()[-1], 16), at) for at, opcode, operands in code if opcode.split(".")[0] == "BRA"]
    loops = [(target, at) for target, at in branches if target < at]
    loops.sort(key=lambda loop: loop[1] - loop[0])
    innermost = [next((loop for loop in loops if loop[0] <= at <= loop[1]), None) for at, _, _ in code]
    return tuple(
        Instruction(opcode, loop is not None, operands, loop)
        for (_, opcode, operands), loop in zip(code, innermost, strict=True)
    )


def sass_functions(dump: str) -> dict[Key, tuple[Instruction, ...]]:
    return {key: instructions(body) for key, body in functions(r"code for sm_(\d+)", r"Function : (\S+)", dump)}
