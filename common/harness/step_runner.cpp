#include "common/harness/step_runner.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "common/base/statistics.h"
#include "common/harness/audit.h"
#include "common/harness/streams.h"
#include "common/harness/timeline.h"
#include "common/harness/timer.h"

namespace layerbench {
namespace {

constexpr int kMostWarmSets = 64;
constexpr double kShortSample = 100e-6;

// Refuses a case that doesn't fit before anything is allocated. Buffers are reused only where they must be, since the
// check of back-to-back calls sees only the tensors that outlast them.
Buffers allocate_buffers(const Case& spec, const Workload& workload, const Harness& harness) {
  const auto cache_bytes =
      static_cast<Index>(harness.ranks.greatest(static_cast<double>(harness.device.info().cache_bytes)));
  // Calls that are not batched need few sets, which spares a sanitizer thousands of kernels.
  const int most_sets = harness.policy.times_matter ? Rotation::kMaxSets : Rotation::kSetsForRaces;
  Dataflow dataflow(workload);
  // What a GPU's L2 holds with ease, or a core's L1.
  const Index warm_bytes = harness.device.info().backend == Backend::cuda ? cache_bytes / 4 : 16 * kKiB;
  const auto rotation = [&] {
    const Rotation plain = Rotation::of(dataflow, spec.cold_cache() ? cache_bytes : 0, most_sets);
    return harness.renews_inputs ? plain.renewing(workload, warm_bytes, std::min(most_sets, kMostWarmSets)) : plain;
  };
  if (!all_have_memory(harness, rotation().memory_bytes(dataflow))) {
    dataflow = Dataflow(workload, true);
    require_memory(harness, rotation().memory_bytes(dataflow));
  }
  return {harness.device.stream(), dataflow, rotation(), {harness.seed, harness.ranks.world().rank()}};
}

class StepRunner final : public Runner {
 public:
  StepRunner(const Case& spec, const Workload& workload, const Harness& harness)
      : harness_(harness),
        workload_(workload),
        as_graph_(spec.graph_launch()),
        buffers_(allocate_buffers(spec, workload, harness)) {
    const std::vector<Step>& steps = workload.steps();
    if (workload.implementation() != nullptr) {
      take_on(*workload.implementation(), spec);
      return;
    }
    add_timer(steps);
    // Where all sets have the same inputs, the last stands for them. Otherwise back-to-back calls are what shows a
    // race.
    check_sets(steps, workload.communicates() ? Rotation::kSetsForRaces : 1);

    std::size_t baselines = 0;
    for (const Step& step : steps) baselines = std::max(baselines, step.baselines.size());
    for (std::size_t i = 0; i < baselines; ++i) {
      std::vector<Step> baseline(steps.size());
      std::ranges::transform(steps, baseline.begin(),
                             [&](const Step& step) { return step.baselines.empty() ? step : step.baselines.at(i); });
      add_timer(baseline);
      check_sets(baseline, 1);
    }
    if (buffers_.dataflow().reuses_buffers()) remarks_.push_back({"buffers are reused, to fit the memory"});
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const bool can_race = steps[i].group || steps[i].stream != StreamRole::main;
      if (can_race && !buffers_.dataflow().outlasts_calls(i))
        add_remark(remarks_, {"checked step by step, but not for races"});
    }
    if (!is_verified()) remarks_.push_back({workload.unverified_because()});
  }

  std::vector<SampleSource> begin() override {
    std::vector<SampleSource> sources;
    for (Timer& timer : timers_) sources.push_back(timer.source());
    if (audit_) sources.front() = audit_->with_spot_checks(sources.front());
    if (workload_.communicates()) timers_.front().forget_results();
    return sources;
  }

  Measurement conclude(std::vector<Series> series) override {
    Timer& timer = timers_.front();
    if (workload_.communicates()) {
      if (!timer.has_results() || timers_.size() > 1) timer.sample_rotation();  // baselines write the same outputs
      check_sets(workload_.steps(), Rotation::kSetsForRaces);
    }
    if (audit_) audit_->check_after_timing();
    // With a call for each set, a sample can't be made long enough.
    if (harness_.renews_inputs && harness_.device.info().backend == Backend::cuda &&
        timer.last_sample_seconds() < kShortSample) {
      add_remark(remarks_, {"short samples: the time includes the timer's own few microseconds"});
    }
    std::vector<Counter> counters;
    if (audit_ && !timer.page_faults().empty()) counters.push_back({"page_faults", median(timer.page_faults())});
    const bool traces = harness_.profile && workload_.communicates();
    return {.series = series.front(),
            .remarks = remarks_,
            .verified = is_verified(),
            .ungated = std::ranges::any_of(timers_, &Timer::lost_gate),
            .baselines = {series.begin() + 1, series.end()},
            .timeline = traces ? trace_file(harness_.ranks.exchange(timer.trace(timeline_))) : "",
            .counters = counters};
  }

  bool can_repeat() const override { return true; }

 private:
  bool is_verified() const { return workload_.unverified_because().empty(); }

  Checker checker_of(int set) const {
    return {harness_.device.stream(), workload_, buffers_.sets()[set], buffers_.origin_of(set), &harness_.ranks};
  }

  void require_no_expiry() const {
    for (const GroupShape& shape : workload_.groups()) harness_.groups.get(shape).require_no_expiry();
  }

  // Its first calls may compile and tune, and are not checked.
  void take_on(const LayerbenchImplementation& implementation, const Case& spec) {
    Binding& binding = binding_.emplace(implementation, spec, workload_);
    const Call call = [&binding](Stream& stream, const BufferSet& set) { binding.call(stream, set); };
    timers_.emplace_back(harness_, buffers_, std::vector{call}, as_graph_).run_rotation();
    audit_.emplace(harness_, buffers_, timers_.front(), binding).probe();
    if (implementation.roundings > 0)
      remarks_.push_back({"checked with " + counted(implementation.roundings, "further rounding")});
  }

  // Plans the steps, and runs them once on each set.
  void add_timer(const std::vector<Step>& steps) {
    std::vector<Call> calls;
    bool all_outlast = true;
    for (const Step& step : steps) {
      Group* group = step.group ? &harness_.groups.get(*step.group) : nullptr;
      if (group != nullptr && step.stream != StreamRole::main) group->require_any_stream();
      all_outlast = all_outlast && buffers_.dataflow().outlasts_calls(calls.size());
      calls.push_back(fastest(step.plan({harness_.device.stream(), buffers_.sets().front(), group, timeline_})));
    }
    if (!all_outlast && is_verified()) check_one_by_one(steps, calls);
    calls = on_their_streams(harness_.device, buffers_.dataflow(), std::move(calls));
    timers_.emplace_back(harness_, buffers_, std::move(calls), as_graph_).run_rotation();
  }

  // Each step before the next has changed what it got or gave.
  void check_one_by_one(const std::vector<Step>& steps, const std::vector<Call>& calls) {
    Stream& stream = harness_.device.stream();
    buffers_.reset_outputs();
    for (std::size_t i = 0; i < steps.size(); ++i) {
      Checker checker = checker_of(0);
      checker.prepare_for(steps[i]);
      harness_.ranks.barrier();
      calls[i](stream, buffers_.sets().front());
      stream.synchronize();
      require_no_expiry();
      checker.check(steps[i]);
    }
  }

  void check_sets(const std::vector<Step>& steps, int count) {
    require_no_expiry();
    if (!is_verified()) return;
    const int sets = buffers_.rotation().sets;
    for (int set = sets - count; set < sets; ++set) {
      Checker checker = checker_of(set);
      for (std::size_t i = 0; i < steps.size(); ++i) {
        if (buffers_.dataflow().outlasts_calls(i)) checker.check(steps[i]);
      }
      for (const int id : buffers_.dataflow().unchecked_results()) checker.scan_with_guard(id);
      if (&steps != &workload_.steps()) continue;  // a baseline may compute something else
      for (const JointCheck& joint : workload_.joint_checks()) checker.check(joint);
    }
  }

  Call fastest(std::vector<Candidate> candidates) {
    candidates.resize(static_cast<std::size_t>(harness_.ranks.least(static_cast<double>(candidates.size()))));
    if (candidates.size() == 1) {
      add_remark(remarks_, {candidates.front().label});
      return candidates.front().call;
    }

    std::deque<Timer> timers;
    std::vector<SampleSource> sources;
    for (const Candidate& candidate : candidates) {
      Timer& timer = timers.emplace_back(harness_, buffers_, std::vector{candidate.call}, as_graph_);
      timer.run_rotation();
      sources.push_back(timer.source());
    }
    std::vector<double> times;
    for (const Series& series : race(sources, harness_)) times.push_back(median(series.seconds));

    const auto best = std::ranges::min_element(times);
    const Candidate& winner = candidates[best - times.begin()];
    add_remark(remarks_,
               {winner.label, fmt::format("best of {}, {:.2f}x the first", times.size(), times.front() / *best)});
    return winner.call;
  }

  const Harness& harness_;
  const Workload& workload_;
  bool as_graph_;
  Buffers buffers_;
  std::optional<Binding> binding_;  // these two for a kernel that is not ours
  std::optional<Audit> audit_;
  Timeline timeline_;
  std::deque<Timer> timers_;  // of the steps, then of their baselines
  Remarks remarks_;
};

}  // namespace

std::unique_ptr<Runner> make_step_runner(const Case& spec, const Workload& workload, const Harness& harness) {
  return std::make_unique<StepRunner>(spec, workload, harness);
}

}  // namespace layerbench
