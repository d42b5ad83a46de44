#pragma once

#include "bench/layer/shards.h"
#include "common/harness/workload.h"

namespace layerbench {

// The values of the `comm` key, in its order.
enum class Comm { none, all_reduce, sequence_parallel, fused };

// One rank's share of a layer, as Megatron-LM divides it: a block's first GEMM by columns, and its last by rows.
struct LayerShard {
  Model model;
  Index batch;
  Index seq;
  GroupShape group;
  Comm comm;
  DType gemm_type;
  bool is_fused = false;
  bool decodes = false;
  LayerKind kind = LayerKind::full;

  LayerShard of_kind(LayerKind other) const;

  Index tp() const { return group.size; }
  Index tokens() const { return product({batch, new_tokens()}); }
  DType stored_type() const { return stored_as(gemm_type); }
  HeadShard heads() const { return shard_heads(model, tp()); }
  ExpertShard experts() const;
  ExpertShard shared_experts() const;
  bool is_absorbed() const { return decodes && model.is_latent(); }

  // Of each sequence. A windowed layer caches only the tokens that it can still see.
  Index new_tokens() const { return decodes ? 1 : seq; }
  Index first_position() const { return decodes ? seq : 0; }
  Index cached_tokens() const { return window() > 0 ? std::min(first_position(), window() - 1) : first_position(); }
  Index window() const;

  // Between the blocks, a rank has all tokens or only its own.
  bool splits_tokens() const { return comm == Comm::sequence_parallel || comm == Comm::fused; }
  Index own_tokens() const;

  // `fed` if an earlier part has made it, and otherwise a fresh input.
  Tensor input(Workload& w, const Tensor& fed, const char* name, Index rows, Index cols, Uniform range = {-2, 3}) const;

  // Of `count` linear layers, one under the other.
  Tensor weight(Workload& w, Index outputs, Index inputs, Index count = 1) const;

  // `count` products, of x's rows in equal stretches with a weight each.
  Tensor linear(Workload& w, const Tensor& x, const Tensor& weight, Index count = 1) const;

  // From the rank's own tokens to all, and from each rank's term of a sum to the sum for its own tokens.
  Tensor gather(Workload& w, const Tensor& x) const;
  Tensor reduce(Workload& w, const Tensor& x) const;

  // The same with the GEMM beside them, which `fused` makes one step of.
  Tensor gather_linear(Workload& w, const Tensor& x, const Tensor& weight) const;
  Tensor linear_reduce(Workload& w, const Tensor& x, const Tensor& weight) const;
};

}  // namespace layerbench
