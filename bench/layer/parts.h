#pragma once

#include <span>
#include <string_view>

#include "bench/layer/layer_shard.h"
#include "bench/layer/tensors.h"

namespace layerbench {

struct Part {
  std::string_view name;
  void (*add)(Workload&, const LayerShard&, LayerTensors&);
  bool in_core = false;  // of the attention that FlashAttention replaces

  bool is_in(const Model& model) const { return name != "MHA_dropout" || model.attention_dropout > 0; }

  // How often a forward pass does it.
  double repeats_in(const Model& model) const { return name == "logits" ? 1 : static_cast<double>(model.layers); }
};

// In the order of the work; the last is `logits`.
std::span<const Part> all_parts();

// The one part of that name, or those of a chain.
std::span<const Part> parts_of(std::string_view name);

namespace attention {
void qkv(Workload& w, const LayerShard& shard, LayerTensors& t);
void score(Workload& w, const LayerShard& shard, LayerTensors& t);
void softmax(Workload& w, const LayerShard& shard, LayerTensors& t);
void dropout(Workload& w, const LayerShard& shard, LayerTensors& t);
void value(Workload& w, const LayerShard& shard, LayerTensors& t);
void projection(Workload& w, const LayerShard& shard, LayerTensors& t);
}  // namespace attention

namespace ffn {
void up(Workload& w, const LayerShard& shard, LayerTensors& t);
void act(Workload& w, const LayerShard& shard, LayerTensors& t);
void down(Workload& w, const LayerShard& shard, LayerTensors& t);
}  // namespace ffn

}  // namespace layerbench
