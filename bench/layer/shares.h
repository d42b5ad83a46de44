#pragma once

#include "bench/layer/breakdown.h"

namespace layerbench {

// For each shape, the few parts that take most of the time that its measured ones take in a forward pass.
std::string where_the_time_goes(const std::vector<Breakdown>& layers, std::size_t width);

}  // namespace layerbench
