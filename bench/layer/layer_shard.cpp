#include "bench/layer/layer_shard.h"

#include "bench/comm/collectives.h"
#include "bench/ops/ops.h"
#include "bench/overlap/steps.h"

namespace layerbench {
namespace {

SequenceParallel fused(const LayerShard& shard, Workload& w) {
  ops::skip_gemm_types(w, shard.stored_type());
  return {shard.own_tokens() * shard.tp(), shard.group, shard.gemm_type, Method::fused, kernels::Layout::mk_nk};
}

}  // namespace

LayerShard LayerShard::of_kind(LayerKind other) const {
  LayerShard shard = *this;
  shard.kind = other;
  return shard;
}

ExpertShard LayerShard::experts() const {
  return shard_experts(kind == LayerKind::dense ? Model{.ffn = model.dense_ffn} : model, tokens(), tp());
}

ExpertShard LayerShard::shared_experts() const {
  return shard_shared_experts(kind == LayerKind::dense ? Model{} : model, tokens(), tp());
}

Index LayerShard::window() const {
  return kind == LayerKind::windowed || (kind == LayerKind::dense && model.has_window(0)) ? model.block.window : 0;
}

Index LayerShard::own_tokens() const {
  if (!splits_tokens()) return tokens();
  return decodes ? shard_sequences(batch, tp()) : shard_tokens(batch, seq, tp());
}

Tensor LayerShard::input(Workload& w, const Tensor& fed, const char* name, Index rows, Index cols,
                         Uniform range) const {
  return fed ? fed : w.input(name, rows, cols, stored_type(), range);
}

Tensor LayerShard::weight(Workload& w, Index outputs, Index inputs, Index count) const {
  return ops::weight(w, "B", product({count, outputs}), inputs, gemm_type, inputs);
}

Tensor LayerShard::linear(Workload& w, const Tensor& x, const Tensor& weight, Index count) const {
  return ops::gemm(w, {.batch = count, .m = x.rows / count, .n = weight.rows / count, .k = x.cols, .dtype = gemm_type},
                   {x, weight});
}

Tensor LayerShard::gather(Workload& w, const Tensor& x) const {
  return splits_tokens() ? collective_step(w, Op::all_gather, group, x) : x;
}

Tensor LayerShard::reduce(Workload& w, const Tensor& x) const {
  if (comm == Comm::none) return x;
  return collective_step(w, own_tokens() < tokens() ? Op::reduce_scatter : Op::all_reduce, group, x);
}

Tensor LayerShard::gather_linear(Workload& w, const Tensor& x, const Tensor& weight) const {
  return comm == Comm::fused ? fused(*this, w).all_gather_gemm(w, x, {weight}) : linear(w, gather(w, x), weight);
}

Tensor LayerShard::linear_reduce(Workload& w, const Tensor& x, const Tensor& weight) const {
  return comm == Comm::fused ? fused(*this, w).gemm_reduce_scatter(w, x, weight) : reduce(w, linear(w, x, weight));
}

}  // namespace layerbench
