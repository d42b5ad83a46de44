#include "bench/replay/report.h"

#include <fmt/core.h>

#include <algorithm>

#include "bench/replay/table.h"
#include "common/base/figures.h"
#include "common/base/statistics.h"

namespace layerbench::replay {
namespace {

constexpr std::size_t kMaxMarkers = 30;
constexpr std::size_t kMaxMarkerLength = 60;

// The calls of one kind, or within one marker.
struct Tally {
  Values latencies;
  double bytes = 0;
  double bus_bytes = 0;
  double link_us = 0;
  double quant_us = 0;
  double dequant_us = 0;
  double recorded_us = 0;
  std::size_t recorded = 0;

  void add(const Script& script, const Timed& timed) {
    latencies.push_back(timed.timing.latency);
    const auto sent = static_cast<double>(timed.call.bytes(script.settings().bits));
    bytes += sent;
    bus_bytes += sent * timed.call.bus_factor();
    link_us += sent > 0 ? timed.timing.latency : 0;
    quant_us += timed.timing.quant;
    dequant_us += timed.timing.dequant;
    if (const float time = script.operation(timed.call).recorded_us; time >= 0) {
      recorded_us += time;
      ++recorded;
    }
  }

  Strings row(const std::string& name, double all_us) const {
    const auto unless_zero = [](double value) { return value > 0 ? significant(value) : ""; };
    Strings cells{name, std::to_string(latencies.size()), whole(bytes),
                  fmt::format("{:.1f}%", all_us > 0 ? 100 * total(latencies) / all_us : 0)};
    append_spread(cells, latencies, significant);
    cells.insert(cells.end(), {unless_zero(link_us > 0 ? bus_bytes / link_us / 1e3 : 0), unless_zero(quant_us),
                               unless_zero(dequant_us)});
    cells.push_back(recorded == 0 ? "" : significant(recorded_us));
    if (recorded > 0 && recorded < latencies.size()) cells.back() += fmt::format(" (of {})", recorded);
    return cells;
  }
};

Strings titles(const std::string& first) {
  return {first,    "Count",  "Bytes",  "Share",      "Total us", "Min us",     "Mean us",
          "p50 us", "p95 us", "Max us", "busbw GB/s", "Quant us", "Dequant us", "Recorded GPU us"};
}

std::string marker_table(const std::map<std::string_view, Tally>& markers, double all_us, std::size_t width) {
  if (markers.empty()) return "";
  std::vector<std::pair<double, std::string_view>> by_time;
  by_time.reserve(markers.size());
  for (const auto& [name, tally] : markers) by_time.emplace_back(-total(tally.latencies), name);
  std::sort(by_time.begin(), by_time.end());
  by_time.resize(std::min(by_time.size(), kMaxMarkers));
  std::vector<Strings> rows{titles("Marker")};
  for (const auto& [time, name] : by_time) {
    const bool is_long = name.size() > kMaxMarkerLength;
    rows.push_back(markers.at(name).row(is_long ? quote(name) : printable(name), all_us));
  }
  const std::size_t others = markers.size() - by_time.size();
  return "\n" + table(rows, width) + (others > 0 ? fmt::format("and {} markers that took less time\n", others) : "");
}

}  // namespace

std::vector<Counter> Summary::counters() const {
  Tally all;
  for (const Timed& timed : calls) {
    if (!is_local(timed.call.op)) all.add(script, timed);
  }
  std::vector<Counter> counters{{"operations", Index{std::ssize(all.latencies)}}};
  const auto add_spread = [&](const std::string& prefix, const Values& values) {
    if (values.empty()) return;
    counters.insert(counters.end(), {{prefix + "_p50_us", median(values)},
                                     {prefix + "_p95_us", quantile(values, 0.95)},
                                     {prefix + "_max_us", quantile(values, 1)}});
  };
  add_spread("op", all.latencies);
  add_spread("batch", batches);
  if (script.settings().bits < 32)
    counters.insert(counters.end(), {{"quant_us", all.quant_us}, {"dequant_us", all.dequant_us}});
  if (all.recorded > 0 && all.recorded == all.latencies.size()) counters.push_back({"recorded_us", all.recorded_us});
  return counters;
}

std::string Summary::text(std::size_t width) const {
  std::map<Op, Tally> ops;
  std::map<Op, Values> sizes;
  std::map<std::string_view, Tally> markers;
  double all_us = 0;
  for (const Timed& timed : calls) {
    if (timed.call.op == Op::wait) continue;
    all_us += timed.timing.latency;
    ops[timed.call.op].add(script, timed);
    if (const Index bytes = timed.call.bytes(script.settings().bits); bytes > 0)
      sizes[timed.call.op].push_back(static_cast<double>(bytes));
    const Source& source = script.source(timed.call);
    if (source.entry->markers == kNone) continue;
    for (const std::string& marker : source.recording->stacks[source.entry->markers])
      markers[marker].add(script, timed);
  }

  std::vector<Strings> time_rows{titles("Operation")};
  for (const auto& [op, tally] : ops) time_rows.push_back(tally.row(std::string(name_of(op)), all_us));
  if (!batches.empty()) {
    Strings& row = time_rows.emplace_back(
        Strings{fmt::format("batch of {}", script.settings().batch), std::to_string(batches.size()), "", ""});
    append_spread(row, batches, significant);
  }
  std::vector<Strings> size_rows{{"Bytes", "Total", "Min", "Mean", "p50", "p95", "Max"}};
  for (const auto& [op, values] : sizes)
    append_spread(size_rows.emplace_back(Strings{std::string(name_of(op))}), values, whole);
  return fmt::format("The calls of rank {}, each with the time of its slowest rank:\n\n", rank) +
         table(time_rows, width) + marker_table(markers, all_us, width) +
         (sizes.empty() ? "" : "\n" + table(size_rows, width));
}

}  // namespace layerbench::replay
