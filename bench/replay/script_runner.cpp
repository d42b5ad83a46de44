#include "bench/replay/script_runner.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "bench/replay/player.h"
#include "common/base/statistics.h"

namespace layerbench::replay {
namespace {

// A call's times are the medians over the latest passes: so many, or fewer where the script is long.
constexpr Index kKeptPasses = 31;
constexpr Index kKeptTimings = 8 * kMiB;

constexpr std::size_t kExchangedAtOnce = 16 * kKiB;

constexpr std::array kTimes{&Timing::latency, &Timing::global, &Timing::quant, &Timing::dequant, &Timing::progress};

// The greatest of each time over the ranks.
void keep_slowest(Lockstep& ranks, std::vector<Timing>& timings) {
  std::vector<Timing> theirs;
  for (std::size_t first = 0; first < timings.size(); first += kExchangedAtOnce) {
    theirs.resize(std::min(kExchangedAtOnce, timings.size() - first));
    const std::size_t bytes = theirs.size() * sizeof(Timing);
    for (const std::string& text : ranks.exchange(std::string(reinterpret_cast<const char*>(&timings[first]), bytes))) {
      text.copy(reinterpret_cast<char*>(theirs.data()), bytes);
      for (std::size_t i = 0; i < theirs.size(); ++i) {
        for (const auto time : kTimes) timings[first + i].*time = std::max(timings[first + i].*time, theirs[i].*time);
      }
    }
  }
}

class ScriptRunner final : public Runner {
 public:
  ScriptRunner(std::shared_ptr<const Script> script, const GroupShape& world, const Harness& harness,
               Listeners listeners)
      : script_(std::move(script)),
        world_(world),
        ranks_(harness.ranks),
        listeners_(std::move(listeners)),
        player_(*script_, world, harness) {}

  std::vector<SampleSource> begin() override {
    return {{[this](int /*calls*/, Phase phase) {
      ranks_.barrier();
      const auto start = std::chrono::steady_clock::now();
      const double seconds = play(phase);
      const std::chrono::duration<double> on_host = std::chrono::steady_clock::now() - start;
      return Reading{ranks_.exchange(seconds), on_host.count()};
    }}};
  }

  Measurement conclude(std::vector<Series> series) override {
    return {.series = series.front(), .counters = summarise()};
  }

  // It keeps figures of its own from every sample.
  bool can_repeat() const override { return false; }

 private:
  double play(Phase phase) {
    std::vector<Timing> timings = player_.play();
    double microseconds = 0;
    for (const Timing& timing : timings) microseconds += timing.progress;
    if (phase == Phase::timed) passes_.push_back(std::move(timings));
    if (std::ssize(passes_) > std::clamp<Index>(kKeptTimings / (std::ssize(player_.calls()) + 1), 3, kKeptPasses))
      passes_.pop_front();
    return microseconds / 1e6;
  }

  std::vector<Counter> summarise() {
    const std::vector<Timed> own = medians();
    passes_.clear();
    const int me = ranks_.world().rank();
    if (listeners_.on_own_times && world_.member(me, 0) == 0)
      listeners_.on_own_times(*script_, world_.index_of(me), own);

    std::vector<Timing> slowest(script_->trace().operations.size());
    for (const Timed& timed : own) slowest[timed.call.operation] = timed.timing;
    keep_slowest(ranks_, slowest);
    Summary summary{*script_, script_->first_busy_rank()};
    script_->visit_calls(summary.rank, [&](const TraceCall& call) {
      summary.calls.push_back({call, slowest[call.operation]});
    });
    summary.batches = slowest_batches(own);
    if (listeners_.on_report && me == 0) listeners_.on_report(summary);
    return summary.counters();
  }

  std::vector<Timed> medians() const {
    std::vector<Timed> calls;
    std::vector<double> values(passes_.size());
    for (const PreparedCall& ready : player_.calls()) {
      const std::size_t place = calls.size();
      Timing& timing = calls.emplace_back(Timed{ready.call}).timing;
      for (const auto time : kTimes) {
        std::ranges::transform(passes_, values.begin(), [&](const auto& pass) { return pass[place].*time; });
        timing.*time = static_cast<float>(median(values));
      }
    }
    return calls;
  }

  // A last batch that is not full counts only if it is the only one.
  std::vector<double> slowest_batches(const std::vector<Timed>& own) const {
    const Index size = script_->settings().batch;
    if (size == 0) return {};
    std::vector<Timing> batches(1);
    Index communications = 0;
    for (const Timed& timed : own) {
      batches.back().progress += timed.timing.progress;
      if (!is_local(timed.call.op) && ++communications % size == 0) batches.emplace_back();
    }
    if (batches.size() > 1) batches.pop_back();
    batches.resize(static_cast<std::size_t>(ranks_.greatest(static_cast<double>(batches.size()))));
    keep_slowest(ranks_, batches);
    std::vector<double> microseconds(batches.size());
    std::ranges::transform(batches, microseconds.begin(), &Timing::progress);
    return microseconds;
  }

  std::shared_ptr<const Script> script_;
  GroupShape world_;
  Lockstep& ranks_;
  Listeners listeners_;
  Player player_;
  std::deque<std::vector<Timing>> passes_;
};

}  // namespace

std::unique_ptr<Runner> make_script_runner(std::shared_ptr<const Script> script, const GroupShape& world,
                                           const Harness& harness, Listeners listeners) {
  return std::make_unique<ScriptRunner>(std::move(script), world, harness, std::move(listeners));
}

}  // namespace layerbench::replay
