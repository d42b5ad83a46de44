#pragma once

#include "bench/replay/trace/trace.h"

namespace layerbench::replay {

// Both of the lowest rank that was recorded, as it was recorded.
std::string sizes_as_json(const Trace& trace);
std::string sizes_as_text(const Trace& trace, std::size_t width);

}  // namespace layerbench::replay
