"""python with_triton.py --case=RmsNorm/rows:8K/cols:4K,8K

Without a GPU, Triton's interpreter can check it: set TRITON_INTERPRET=1, and take a few rows.
"""

import torch
import triton
import triton.language as tl

import layerbench


@triton.jit
def rms_norm_kernel(x: tl.tensor, gamma: tl.tensor, y: tl.tensor, cols: int, BLOCK: tl.constexpr) -> None:
    col = tl.arange(0, BLOCK)
    place = tl.program_id(0).to(tl.int64) * cols + col
    values = tl.load(x + place, mask=col < cols, other=0).to(tl.float32)
    weights = tl.load(gamma + col, mask=col < cols).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / cols + 1e-5)
    tl.store(y + place, values * scale * weights, mask=col < cols)


@layerbench.implementation("RmsNorm", name="triton", convert=torch.from_dlpack)
def rms_norm(case: layerbench.Case, x: torch.Tensor, gamma: torch.Tensor, y: torch.Tensor) -> None:
    if case.cols > 32768:
        raise layerbench.Skip("a row must fit one block")
    rms_norm_kernel[(case.rows,)](x, gamma, y, case.cols, BLOCK=triton.next_power_of_2(case.cols))


raise SystemExit(layerbench.main())
