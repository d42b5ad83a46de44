// The feed-forward block: dense, or a mixture of experts as batched GEMMs, with any shared experts beside them.
#include "bench/layer/parts.h"
#include "bench/ops/ops.h"

namespace layerbench::ffn {
namespace {

bool is_dense(const LayerShard& shard) {
  return shard.kind == LayerKind::dense || (shard.model.experts == 1 && shard.model.shared_ffn == 0);
}

Index up_width(const LayerShard& shard, const ExpertShard& experts) {
  return product({shard.model.is_gated() ? 2 : 1, experts.width});
}

void skip_fused_experts(Workload& w, const LayerShard& shard) {
  if (shard.comm == Comm::fused) w.skip("comm:fused has no batched GEMM for experts; comm:sequence_parallel has");
}

}  // namespace

void up(Workload& w, const LayerShard& shard, LayerTensors& t) {
  const ExpertShard routed = shard.experts();
  const Tensor own = shard.input(w, t.ffn.normed, "x", shard.own_tokens(), shard.model.hidden);
  t.routed.up_weight = shard.weight(w, up_width(shard, routed), own.cols, routed.experts);
  if (is_dense(shard)) {
    t.routed.wide = shard.gather_linear(w, own, t.routed.up_weight);
    return;
  }
  skip_fused_experts(w, shard);
  const Tensor x = shard.gather(w, own);
  const Tensor dispatched = ops::contiguous(w, "dispatched", x.with_rows(routed.all_rows(), {{{x.rows, x.cols}}}));
  t.routed.wide = shard.linear(w, dispatched, t.routed.up_weight, routed.experts);
  if (const ExpertShard shared = shard.shared_experts(); shared.width > 0) {
    t.shared.up_weight = shard.weight(w.in_part("FFN_up.shared"), up_width(shard, shared), x.cols);
    t.shared.wide = shard.linear(w, x, t.shared.up_weight);
  }
}

void act(Workload& w, const LayerShard& shard, LayerTensors& t) {
  ops::skip_gemm_types(w, shard.stored_type());
  const auto activate = [&](ExpertTensors& tensors, const ExpertShard& experts) {
    const Tensor x = shard.input(w, tensors.wide, "x", experts.all_rows(), up_width(shard, experts));
    if (!shard.model.is_gated()) tensors.up_bias = ops::bias(w, x.cols, x.dtype);
    tensors.activated = tensors.up_bias ? ops::bias_gelu(w, x, tensors.up_bias) : ops::swiglu(w, x);
  };
  activate(t.routed, shard.experts());
  if (const ExpertShard shared = shard.shared_experts(); shared.width > 0) {
    w.in_part("FFN_act.shared");
    activate(t.shared, shared);
  }
}

void down(Workload& w, const LayerShard& shard, LayerTensors& t) {
  const ExpertShard routed = shard.experts();
  const Tensor x = shard.input(w, t.routed.activated, "x", routed.all_rows(), routed.width);
  t.routed.down_weight = shard.weight(w, shard.model.hidden, x.cols, routed.experts);
  if (is_dense(shard)) {
    t.ffn.branch = shard.linear_reduce(w, x, t.routed.down_weight);
    return;
  }
  skip_fused_experts(w, shard);
  const Tensor copies = shard.linear(w, x, t.routed.down_weight, routed.experts);
  Tensor y = routed.top_k > 1 ? ops::sum_blocks(w, copies, routed.top_k, shard.tokens())
                              : copies.reshaped(shard.tokens(), copies.cols);
  if (const ExpertShard shared = shard.shared_experts(); shared.width > 0) {
    const Tensor activated =
        shard.input(w.in_part("FFN_down.shared"), t.shared.activated, "x", shared.rows, shared.width);
    t.shared.down_weight = shard.weight(w, shard.model.hidden, activated.cols);
    t.shared_bias = ops::bias(w, y.cols, y.dtype);
    y = ops::bias_dropout_add(w, shard.linear(w, activated, t.shared.down_weight), t.shared_bias, y, 0);
  }
  t.ffn.branch = shard.reduce(w, y);
}

}  // namespace layerbench::ffn
