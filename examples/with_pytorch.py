"""python with_pytorch.py --case=RmsNorm/rows:1K/cols:4K --case=BiasGelu/rows:1K/cols:4K/dtype:fp32,bf16"""

import torch

import layerbench


@layerbench.implementation("RmsNorm", name="mine")
def rms_norm(case: layerbench.Case, x: layerbench.Tensor, gamma: layerbench.Tensor, y: layerbench.Tensor) -> None:
    """Writes its output."""
    values, weights, out = map(torch.from_dlpack, (x, gamma, y))
    out.copy_(torch.nn.functional.rms_norm(values, (case.cols,), weights.view(-1), 1e-5))


@layerbench.implementation("BiasGelu", name="mine", convert=torch.from_dlpack, roundings=1)
def bias_gelu(case: layerbench.Case, x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    """Returns its output. The sum is rounded to the tensors' type, hence `roundings`."""
    return torch.nn.functional.gelu(x + bias, approximate="tanh")


raise SystemExit(layerbench.main())
