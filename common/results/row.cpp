#include "common/results/row.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "common/base/statistics.h"
#include "common/base/text.h"

namespace layerbench {
namespace {

struct Statistic {
  const char* name;
  double (*of)(std::span<const double>);
  bool is_spread;
};

double variation(std::span<const double> values) {
  const double centre = mean(values);
  return centre == 0 ? 0 : standard_deviation(values) / centre;
}

double most_frequent(const std::vector<double>& values) {
  const auto frequency = [&](double value) { return std::count(values.begin(), values.end(), value); };
  return *std::max_element(values.begin(), values.end(),
                           [&](double a, double b) { return frequency(a) < frequency(b); });
}

std::optional<Counter> aggregate_counter(const std::vector<Row>& rows, const Counter& first,
                                         const Statistic& statistic) {
  std::vector<double> values;
  for (const Row& row : rows) {
    if (const std::optional<double> value = row.counter(first.name)) values.push_back(*value);
  }
  if (first.name == "slowest_rank" || first.name == "verified") {  // not amounts
    if (statistic.is_spread) return std::nullopt;
    return Counter{first.name, static_cast<Index>(most_frequent(values))};
  }
  if (first.name == "disturbed") {  // any repetition, as with the caveats
    if (statistic.is_spread) return std::nullopt;
    return Counter{first.name, static_cast<Index>(std::ranges::max(values))};
  }
  const double value = statistic.of(values);
  return value == first.as_double() ? first : Counter{first.name, value};
}

Row aggregate_row(const std::vector<Row>& rows, const Statistic& statistic) {
  std::vector<double> seconds;
  std::vector<double> host_seconds;
  for (const Row& row : rows) {
    seconds.push_back(row.seconds);
    host_seconds.push_back(row.host_seconds);
  }
  Row result{.run_name = rows.front().run_name,
             .family = rows.front().family,
             .keys = rows.front().keys,
             .case_index = rows.front().case_index,
             .aggregate = statistic.name,
             .iterations = std::ssize(rows),
             .seconds = statistic.of(seconds),
             .host_seconds = statistic.of(host_seconds)};
  for (const Counter& first : rows.front().counters) {
    if (auto counter = aggregate_counter(rows, first, statistic)) result.counters.push_back(std::move(*counter));
  }
  result.steps = rows.front().steps;
  for (const Row& row : rows) {
    for (const Remark& remark : row.remarks) add_remark(result.remarks, {remark.text, "", remark.is_caveat});
    for (const std::string& caveat : row.caveats) append_once(result.caveats, caveat);
  }
  return result;
}

}  // namespace

void add_remark(Remarks& remarks, const Remark& remark) {
  if (!remark.text.empty() && std::ranges::count(remarks, remark) == 0) remarks.push_back(remark);
}

std::string label_of(const Remarks& remarks) {
  Strings parts;
  for (const auto& [text, figures, is_caveat] : remarks)
    parts.push_back(figures.empty() ? text : fmt::format("{} ({})", text, figures));
  return join(parts, "; ");
}

double Counter::as_double() const {
  const Index* count = std::get_if<Index>(&value);
  return count != nullptr ? static_cast<double>(*count) : std::get<double>(value);
}

std::optional<double> Row::counter(std::string_view counter_name) const {
  for (const Counter& candidate : counters) {
    if (candidate.name == counter_name) return candidate.as_double();
  }
  return std::nullopt;
}

std::vector<Row> aggregates_of(const std::vector<Row>& repetitions) {
  return {aggregate_row(repetitions, {"mean", mean, false}), aggregate_row(repetitions, {"median", median, false}),
          aggregate_row(repetitions, {"stddev", standard_deviation, true}),
          aggregate_row(repetitions, {"cv", variation, true})};
}

}  // namespace layerbench
