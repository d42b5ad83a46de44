#pragma once

#include "bench/layer/breakdown.h"

namespace layerbench {

// Where a layer's time goes, what that makes of the whole model, and advice on its shape.
std::string layer_report(const Breakdown& layer, const Findings& findings);

}  // namespace layerbench
