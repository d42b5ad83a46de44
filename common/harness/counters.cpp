#include "common/harness/counters.h"

#include <algorithm>
#include <cmath>

#include "common/base/statistics.h"

namespace layerbench {
namespace {

constexpr const char* kUncertainOverlap = "overlap_pct is uncertain: the communication is within the noise";
constexpr double kLeastRoundsToBeSure = 6;

void add_rank_counters(const Series& series, std::vector<Counter>& counters) {
  const std::vector<double> medians = series.rank_medians();
  const auto slowest = std::max_element(medians.begin(), medians.end());
  const double fastest = *std::min_element(medians.begin(), medians.end());
  counters.push_back({"slowest_rank", Index{slowest - medians.begin()}});
  if (fastest > 0) counters.push_back({"skew_pct", 100 * (*slowest / fastest - 1)});
}

void add_clock_counters(const Clock& clock, std::vector<Counter>& counters) {
  counters.push_back({"sm_clock_mhz", clock.mhz});
  if (clock.throttled) counters.push_back({"throttled", Index{*clock.throttled ? 1 : 0}});
}

// Round by round, which takes drift out.
template <class Combine>
std::vector<double> paired(const Series& left, const Series& right, Combine combine) {
  std::vector<double> result(left.seconds.size());
  std::transform(left.seconds.begin(), left.seconds.end(), right.seconds.begin(), result.begin(), combine);
  return result;
}

// Returns a caveat for the label, if there is one.
std::string add_overlap_counters(const Measurement& measurement, const Workload& workload,
                                 std::vector<Counter>& counters) {
  const Series& sequential = measurement.baselines.at(0);
  const Series& compute = measurement.baselines.at(1);
  counters.push_back({"speedup", median(paired(sequential, measurement.series, std::divides{}))});
  if (workload.groups().at(0).size == 1) return "no overlap_pct: one rank communicates nothing";
  const std::vector<double> to_hide = paired(sequential, compute, std::minus{});
  // Dividing by less than nothing would turn a loss into a gain.
  if (median(to_hide) <= 0) return "no overlap_pct: sequential was no slower than the compute bound";
  // 1 - exposed / to_hide, from the time saved, so that it has the sign of the speed-up.
  const double saved = median(paired(sequential, measurement.series, std::minus{}));
  counters.push_back({"overlap_pct", 100 * saved / median(to_hide)});
  // A few rounds can all lean one way by chance, so the median must also be three standard errors from zero.
  const auto rounds = static_cast<double>(to_hide.size());
  const bool is_sure = rounds >= kLeastRoundsToBeSure && quantile(to_hide, 0.25) > 0 &&
                       median(to_hide) > 3 * 1.25 * standard_deviation(to_hide) / std::sqrt(rounds);
  return is_sure ? "" : kUncertainOverlap;
}

}  // namespace

Row measured_row(const Measurement& measurement, const Workload& workload, std::optional<Roofline> roofline) {
  const Cost cost = workload.cost();
  const std::vector<double>& times = measurement.series.seconds;
  const double seconds = median(times);
  std::vector<Counter> counters{
      {"flop_count", cost.flop_count},
      {"bytes_moved", cost.bytes_moved},
      {"TFLOP/s", static_cast<double>(cost.flop_count) / seconds / 1e12},
      {"GB/s", static_cast<double>(cost.bytes_moved) / seconds / 1e9},
      {"min_us", 1e6 * quantile(times, 0)},
      {"mean_us", 1e6 * mean(times)},
      {"p95_us", 1e6 * quantile(times, 0.95)},
      {"noise_pct", 100 * (quantile(times, 0.75) - quantile(times, 0.25)) / seconds},
      {"samples", Index{std::ssize(times)}},
      {"verified", Index{measurement.verified ? 1 : 0}},
      {"disturbed", Index{measurement.disturbed ? 1 : 0}},
  };
  if (measurement.settle_seconds > 0) counters.push_back({"settle_s", measurement.settle_seconds});
  if (roofline) counters.push_back({"roofline_pct", 100 * roofline->least_seconds / seconds});
  if (measurement.series.by_rank.size() > 1) add_rank_counters(measurement.series, counters);
  if (const Link& link = workload.link(); link.bytes > 0) {
    const double algbw = static_cast<double>(link.bytes) / seconds / 1e9;
    counters.insert(counters.end(), {{"algbw_GB/s", algbw}, {"busbw_GB/s", algbw * link.bus_factor}});
  }
  counters.insert(counters.end(), measurement.counters.begin(), measurement.counters.end());
  Remarks remarks = measurement.remarks;
  Strings caveats;
  const auto warn = [&](const char* caveat, const std::string& remark = "") {
    caveats.emplace_back(caveat);
    add_remark(remarks, {remark, "", true});
  };
  if (measurement.ungated) warn("ungated", "ungated: includes launch delay");
  if (measurement.disturbed) warn("disturbed", "disturbed: a thread had to wait for a core");
  if (measurement.waited_passively) remarks.push_back({"measured with passive waits"});
  if (!measurement.baselines.empty()) {
    const std::string remark = add_overlap_counters(measurement, workload, counters);
    if (remark == kUncertainOverlap) {
      warn("uncertain", remark);
    } else {
      add_remark(remarks, {remark});
    }
  }
  if (roofline && roofline->is_disturbed) warn("uncertain", "roofline_pct is uncertain: a ceiling was disturbed");
  // Within a tenth, the noise of the ceilings' own short measurement explains it.
  if (roofline && roofline->least_seconds > 1.1 * seconds) {
    warn("above_ceiling", "above the ceilings: caches may help it, or they were measured low");
  }
  if (measurement.clock) add_clock_counters(*measurement.clock, counters);
  if (measurement.clock && measurement.clock->throttled.value_or(false)) warn("throttled");
  return {
      .iterations = std::ssize(times),
      .seconds = seconds,
      .host_seconds = median(measurement.series.host_seconds),
      .counters = std::move(counters),
      .remarks = std::move(remarks),
      .caveats = std::move(caveats),
      .rank_seconds = measurement.series.by_rank.size() > 1 ? measurement.series.rank_medians() : std::vector<double>{},
      .steps = workload.step_names(),
      .timeline = measurement.timeline};
}

double speedup_of(const Measurement& candidate, const Measurement& baseline) {
  return median(paired(baseline.series, candidate.series, std::divides{}));
}

}  // namespace layerbench
