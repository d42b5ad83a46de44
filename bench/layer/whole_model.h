#pragma once

#include "bench/layer/layer_shard.h"

namespace layerbench {

// The harness compares every step with every other.
inline constexpr Index kMostLayers = 256;

// The embedding, all layers, the final norm and the head, with the counters of a whole model.
void add_whole_model(Workload& w, const LayerShard& shard);

}  // namespace layerbench
