#pragma once

#include "bench/layer/breakdown.h"

namespace layerbench {

// The layer's neighbours, by what their parts gained in the races.
std::string ranking(const Models& models, const Breakdown& layer, const Findings& findings);

}  // namespace layerbench
