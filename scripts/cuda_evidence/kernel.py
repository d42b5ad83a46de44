"""A kernel as nvcc compiled it for one architecture."""

import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Instruction:
    opcode: str
    in_loop: bool = False
    operands: str = ""
    loop: tuple[int, int] | None = None  # the first and last address of the innermost that it is in

    @property
    def registers(self) -> list[int]:
        """Those that it names, the result's first. One name can stand for the next few too."""
        return [int(number) for number in re.findall(r"\bR(\d+)", self.operands)]


@dataclass(frozen=True)
class Kernel:
    name: str
    architecture: int
    registers: int
    shared_bytes: int
    local_bytes: int  # the stack frame, which holds spills and indexed arrays
    ptx: str | None = None
    sass: tuple[Instruction, ...] | None = None


def short_name(signature: str) -> str:
    """Without namespaces, result and parameters."""
    name = re.sub(r"(\w+|\(anonymous namespace\))::", "", signature).removeprefix("void ").partition("(")[0]
    return name.replace("__nv_bfloat16", "bf16").replace("__half", "fp16").replace("float", "fp32").replace(" ", "")


def short_names(symbols: Iterable[str]) -> list[str]:
    """The same from nvcc and from the host compiler, which mangle anonymous namespaces differently."""
    signatures = subprocess.check_output(["c++filt"], input="\n".join(symbols), text=True)
    return [short_name(signature) for signature in signatures.splitlines()]
