#include "common/harness/fixture.h"

#include <benchmark/benchmark.h>

#include <sstream>

namespace layerbench {
namespace {

// The library takes quadratic time to go through its registry: seconds for ten thousand cases.
constexpr std::size_t kRegisteredAtOnce = 256;

void hand_over(const Row& row, benchmark::State& state) {
  state.SetIterationTime(row.seconds);
  state.SetLabel(row.label());
  for (const Counter& counter : row.counters) state.counters[counter.name] = counter.as_double();
}

class CaseFixture final : public benchmark::Fixture {
 public:
  CaseFixture(Session& session, const Repetition& run, const RunListener& listener)
      : session_(session), run_(run), listener_(listener) {}

  using Fixture::SetUp;
  void SetUp(benchmark::State& /*state*/) override { session_.set_up(run_); }

 private:
  // The library's loop runs once, around the whole sampler: its own stopping rule has no limit on wall time.
  void BenchmarkCase(benchmark::State& state) override {
    while (state.KeepRunning()) {
      if (const std::optional<Row> row = session_.measure(run_)) {
        hand_over(*row, state);
        listener_.on_row(*row);
      }
    }
  }

  Session& session_;
  Repetition run_;
  const RunListener& listener_;
};

// Files are written from the listener's rows: the library's reporters write NaN into JSON, drop CSV columns, and before
// 1.8 can't tell a skip from an error.
class SilentReporter final : public benchmark::BenchmarkReporter {
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& /*runs*/) override {}
};

// The library takes its defaults from BENCHMARK_* variables. Those have been acted on already, on one rank only.
void initialize_library(bool lists = false) {
  Strings flags{"bench",
                "--benchmark_out=",
                lists ? "--benchmark_list_tests=true" : "--benchmark_list_tests=false",
                "--benchmark_repetitions=1",
                "--benchmark_min_warmup_time=0",
                "--benchmark_enable_random_interleaving=false"};
  std::vector<char*> argv;
  for (std::string& flag : flags) argv.push_back(flag.data());
  int argc = static_cast<int>(argv.size());
  benchmark::Initialize(&argc, argv.data());
}

}  // namespace

void refuse_plain_benchmarks() {
  initialize_library(true);
  std::ostringstream names;
  SilentReporter listener;
  listener.SetOutputStream(&names);
  listener.SetErrorStream(&names);
  if (const std::size_t count = benchmark::RunSpecifiedBenchmarks(&listener, "all")) {
    throw UsageError(counted(count, "plain BENCHMARK()") + " can't be checked or reported, starting with " +
                     quote(split(names.str(), '\n').front()) +
                     "; make a family of it with layerbench/family.h, or link it into an executable of its own");
  }
}

void run_fixtures(Session& session, const std::vector<Case>& cases, const std::vector<Repetition>& runs,
                  const RunListener& listener, benchmark::BenchmarkReporter* reporter) {
  initialize_library();
  SilentReporter silent;
  for (std::size_t position = 0; position < runs.size(); ++position) {
    // Through a function, the one way to register a fixture at run time that is public in every version.
    const auto run_fixture = [&, position](benchmark::State& state) {
      listener.on_start(position);
      CaseFixture(session, runs[position], listener).Run(state);
    };
    const std::string name = cases[runs[position].case_index].name();
    benchmark::RegisterBenchmark(name.c_str(), run_fixture)->UseManualTime()->Iterations(1);
    if ((position + 1) % kRegisteredAtOnce == 0 || position + 1 == runs.size()) {
      benchmark::RunSpecifiedBenchmarks(reporter != nullptr ? reporter : &silent, "all");
      benchmark::ClearRegisteredBenchmarks();
    }
  }
}

}  // namespace layerbench
