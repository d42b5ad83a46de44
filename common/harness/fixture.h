#pragma once

#include <functional>
#include <vector>

#include "common/harness/session.h"

namespace benchmark {
class BenchmarkReporter;
}

namespace layerbench {

struct RunListener {
  std::function<void(std::size_t position)> on_start;
  std::function<void(const Row&)> on_row;
};

// Registers a benchmark::Fixture with manual time for each run, and has Google Benchmark go through them in order.
// A reporter gets each one's time, label and counters.
void run_fixtures(Session& session, const std::vector<Case>& cases, const std::vector<Repetition>& runs,
                  const RunListener& listener, benchmark::BenchmarkReporter* reporter = nullptr);

// A BENCHMARK() that is linked in has no check, and could get no row. Throws UsageError if there is one.
void refuse_plain_benchmarks();

}  // namespace layerbench
