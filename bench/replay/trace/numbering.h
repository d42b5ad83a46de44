#pragma once

#include "bench/replay/trace/trace.h"

namespace layerbench::replay {

// Gives a rank to each recording whose content has none, with `by_name` from its file's name, and sorts them by rank.
// One that stands for all ranks keeps none. Throws UsageError if a rank can't be told, or is there twice.
void number_ranks(std::vector<Recording>& recordings, bool by_name, Strings& notes);

}  // namespace layerbench::replay
