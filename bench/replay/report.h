#pragma once

#include <string>
#include <vector>

#include "bench/replay/trace/script.h"
#include "bench/replay/trace/timing.h"
#include "common/results/row.h"

namespace layerbench::replay {

// A replay as one rank's calls, each with the times of the slowest rank in it.
struct Summary {
  const Script& script;
  int rank;
  std::vector<Timed> calls;
  std::vector<double> batches;  // in microseconds

  std::vector<Counter> counters() const;
  std::string text(std::size_t width) const;
};

}  // namespace layerbench::replay
