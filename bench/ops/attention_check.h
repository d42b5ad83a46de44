#pragma once

#include "bench/ops/attention.h"

namespace layerbench::ops {

// Compares all of a small output. Of a large one it takes some heads, and queries at random and at the edges of tiles,
// pages and windows. The shape has all its strides.
void check_attention(Checker& c, const kernels::AttentionShape& shape, const AttentionTensors& t, const Tensor& o);

}  // namespace layerbench::ops
