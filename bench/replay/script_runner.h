#pragma once

#include <memory>

#include "bench/replay/report.h"
#include "common/harness/runner.h"

namespace layerbench::replay {

// What becomes of a measurement besides its row. Each may be empty.
struct Listeners {
  // On the ranks of one of the groups that replay the trace, with their own times.
  std::function<void(const Script&, int rank, const std::vector<Timed>&)> on_own_times;

  // On rank 0.
  std::function<void(const Summary&)> on_report;
};

std::unique_ptr<Runner> make_script_runner(std::shared_ptr<const Script> script, const GroupShape& world,
                                           const Harness& harness, Listeners listeners);

}  // namespace layerbench::replay
