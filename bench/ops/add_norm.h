#pragma once

#include "bench/ops/ops.h"

namespace layerbench::ops {

// x + bias + residual. The bias may be none.
struct Terms {
  Tensor x;
  Tensor bias;
  Tensor residual;
};

struct SumAndNorm {
  Tensor sum;
  Tensor normed;
};

// In one pass. Without weights there is only the sum.
SumAndNorm add_norm(Workload& w, const Terms& terms, const NormWeights& weights = {});

}  // namespace layerbench::ops
