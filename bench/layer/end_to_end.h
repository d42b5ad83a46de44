#pragma once

#include "bench/layer/layer_shard.h"
#include "bench/layer/tensors.h"

namespace layerbench {

// Holds the output of a small chain against the unsharded layer that the ranks' weights make up. Without
// communication that is a layer with this rank's heads and width alone.
void check_end_to_end(Workload& w, const LayerShard& shard, const LayerTensors& tensors);
void check_end_to_end(Workload& w, const LayerShard& shard, const ModelTensors& tensors);

}  // namespace layerbench
