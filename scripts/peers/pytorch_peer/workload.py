"""A case as a chain of operators: its tensors, one function that runs it, and its check."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import torch
from torch import Tensor

from .errors import Skip, WrongResult
from .operators import FAMILIES, Keys, Operator, Spec
from .results import BenchCase

CHECKED_ROWS = 16
FP32_ROUNDING = 2.0**-24
TF32_ROUNDING = 2.0**-10  # hardware may truncate
KEEP_RATE_SIGMAS = 6

Output: TypeAlias = Tensor | tuple[Tensor, Tensor]  # y, with its mask after a dropout


@dataclass
class Slot:
    """One copy of a case's inputs, and what was last computed from them."""

    inputs: list[Tensor]
    output: Output | None = None


def _operator(keys: Keys) -> Operator:
    if keys.family == "Spin":
        raise Skip("Spin checks bench's timer, and is no operator")
    if keys.family not in FAMILIES:
        communicates = keys.unread.keys() & {"ranks", "tp"}
        raise Skip("the peer runs no communication" if communicates else f"the peer has no family {keys.family}")
    operator = FAMILIES[keys.family](keys)
    if keys.unread:  # a key that is newer than this script may change the work
        raise Skip(f"the peer doesn't know {keys.family}'s key {next(iter(keys.unread))}")
    return operator


def _random(spec: Spec, device: str) -> Tensor:
    *batch, last = spec.shape
    shape = (*batch[:-1], last, batch[-1]) if spec.transposed else spec.shape
    drawn_type = torch.bfloat16 if spec.dtype.itemsize == 1 else spec.dtype  # uniform_ has no fp8
    stored = torch.empty(shape, dtype=drawn_type, device=device).uniform_(spec.low, spec.high).to(spec.dtype)
    return stored.mT if spec.transposed else stored


def _rows_of(tensor: Tensor, rows: list[int]) -> Tensor:
    """In float64. Rows are numbered through all matrices of a batch."""
    matrices = tensor if tensor.dim() == 3 else tensor[None]
    return torch.stack([matrices[divmod(row, matrices.shape[1])].double() for row in rows])


def _relative_tolerance(operator: Operator) -> float:
    # Eager forms round to the stored type between their kernels, up to four times.
    rounding = TF32_ROUNDING if operator.tf32 else float(torch.finfo(operator.y.dtype).eps) / 2
    summing = 4 * FP32_ROUNDING * (4 + math.sqrt(operator.sum_length))
    return (4 * rounding + summing) / (1 - operator.dropout if operator.cancels else 1)


class Workload:
    def __init__(self, case: BenchCase) -> None:
        keys = Keys(case.short_name)
        self.cold_cache = keys.choice("cache", "cold", "warm") == "cold"
        self.as_graph = keys.choice("launch", "stream", "graph") == "graph"
        if keys.family != "Layer":
            self.steps = [_operator(keys)]
        elif keys.unread.get("comm", "none") != "none":
            raise Skip("the peer runs no communication")
        elif any(step.startswith(("Copy/", "BatchedGemm/")) for step in case.steps):
            raise Skip("the peer doesn't regroup heads or tokens")
        elif case.steps:
            self.steps = [_operator(Keys(step)) for step in case.steps]
        else:
            raise Skip("the row has no steps")

        first, last = self.steps[0], self.steps[-1]
        for before, after in pairwise(self.steps):
            if (before.y.shape, before.y.dtype) != (after.x.shape, after.x.dtype):
                raise Skip("the steps are not a chain in which each feeds the next")
            if before.dropout or before.takes_residual:
                raise Skip("the peer runs a dropout or a residual only as a chain's last step")
        self.inputs = [first.x, *(spec for step in self.steps for spec in step.parameters)]
        # A chain's residual is its own input.
        self.residual_index = 0
        if first.takes_residual:
            self.residual_index = len(self.inputs)
            self.inputs.append(Spec(first.x.shape, first.x.dtype))
        mask_bytes = math.prod(last.y.shape) if last.dropout else 0
        self.memory_bytes = mask_bytes + sum(spec.bytes for spec in self.inputs + [step.y for step in self.steps])

    @property
    def temporary_bytes(self) -> int:
        """Room for what an eager form holds between its kernels, which may be in fp32."""
        return 3 * 4 * max(math.prod(step.y.shape) for step in self.steps)

    def make_slots(self, count: int, device: str) -> list[Slot]:
        drawn = [_random(spec, device) for spec in self.inputs]
        copies = [drawn] + [[tensor.clone() for tensor in drawn] for _ in range(count - 1)]
        constants = [tensor for step in self.steps for tensor in step.constants(device)]
        return [Slot(inputs + constants) for inputs in copies]

    def function(self) -> Callable[..., Output]:
        """Takes a slot's inputs."""
        if len(self.steps) == 1:
            return self.steps[0].call  # no wrapper: a small case is mostly the interpreter's time
        # Where each step's arguments lie among the inputs.
        next_parameter, next_constant = 1, len(self.inputs)
        plan = []
        for step in self.steps:
            parameters = range(next_parameter, next_parameter + len(step.parameters))
            constants = range(next_constant, next_constant + len(step.constants("meta")))
            next_parameter, next_constant = parameters.stop, constants.stop
            plan.append((step.call, [*parameters, *([self.residual_index] if step.takes_residual else []), *constants]))

        def chain(*inputs: Tensor) -> Output:
            x = inputs[0]
            for call, arguments in plan:
                x = call(x, *[inputs[i] for i in arguments])
            return x

        return chain

    def check(self, slot: Slot) -> None:
        """Scans the whole output for NaN, and compares some rows, the first and the last among them, with float64."""
        last = self.steps[-1]
        y, mask = slot.output if isinstance(slot.output, tuple) else (slot.output, None)
        if y is None or (y.shape, y.dtype) != (last.y.shape, last.y.dtype):
            raise WrongResult("the output has the wrong shape or type")
        if not all(extreme.isfinite() for extreme in torch.aminmax(y)):
            raise WrongResult("the output holds a NaN or an infinity")
        if mask is not None:
            count, p = mask.numel(), last.dropout
            dropped = count - int(torch.count_nonzero(mask))
            if abs(dropped - p * count) > KEEP_RATE_SIGMAS * (1 + math.sqrt(count * p * (1 - p))):
                raise WrongResult(f"{dropped} of {count} elements were dropped at p = {p}")

        row_count = math.prod(last.y.shape[:-1])
        rows = sorted({0, row_count - 1, *random.Random(0).sample(range(row_count), min(row_count, CHECKED_ROWS))})
        expected = _rows_of(slot.inputs[0], rows)
        parameters = iter(slot.inputs[1:])
        for step in self.steps:
            arguments = [next(parameters) for _ in step.parameters]
            if step.takes_residual:
                arguments.append(_rows_of(slot.inputs[self.residual_index], rows))
            if step.dropout:
                arguments.append(_rows_of(mask, rows))
            expected = step.reference(rows, expected, *arguments)

        # After a cancellation the error has the size of the terms. Otherwise only subnormals need slack.
        if any(step.cancels for step in self.steps):
            size = expected.abs() + max(1.0, float(expected.square().mean().sqrt()))
        else:
            size = expected.abs() + float(torch.finfo(y.dtype).tiny) * (expected != 0)
        tolerance = math.hypot(*map(_relative_tolerance, self.steps)) * size
        actual = _rows_of(y, rows)
        wrong = ~((actual - expected).abs() <= tolerance)
        if wrong.any():
            i, col = wrong.nonzero()[0].tolist()
            raise WrongResult(
                f"y[{rows[i]}, {col}] is {float(actual[i, col]):.7g}, "
                f"not {float(expected[i, col]):.7g} within {float(tolerance[i, col]):.2g}"
            )
