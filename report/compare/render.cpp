#include "report/compare/render.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "common/base/json_text.h"
#include "common/base/statistics.h"
#include "report/compare/remarks.h"

namespace layerbench::report {
namespace {

// GitHub takes 65,536 characters in a comment, and escaping can double a text.
constexpr std::size_t kMarkdownTableBytes = 10'000;
constexpr std::size_t kMarkdownListBytes = 2'500;

constexpr std::size_t kMinorTableBytes = 6'000;  // of the unclear and the unchanged cases

std::string case_json(const CaseComparison& found) {
  const Estimate estimate = found.estimate.value_or(Estimate{NAN, {NAN, NAN}});
  return json_object({{"name", json_string(found.name)},
                      {"verdict", json_string(name_of(found.verdict))},
                      {"ratio", json_number(std::exp(estimate.change))},
                      {"low", json_number(std::exp(estimate.sure.low))},
                      {"high", json_number(std::exp(estimate.sure.high))},
                      {"work_changed", found.work_changed ? "true" : "false"},
                      {"old_runs", json_number(found.before.measured.size())},
                      {"new_runs", json_number(found.after.measured.size())},
                      {"note", json_string(remark_on(found))}});
}

std::string as_json(const Sides& sides, const std::vector<CaseComparison>& cases, double threshold) {
  Strings items;
  for (const CaseComparison& found : cases) items.push_back(case_json(found));
  return json_object({{"cases", json_list(items)},
                      {"geometric_mean", json_number(geometric_mean(cases))},
                      {"context_changes", json_strings(context_changes(sides))},
                      {"notes", json_strings(caveats(sides, cases, threshold))}}) +
         "\n";
}

// "2 slower, 1 unclear, 40 same"
std::string tally(const std::vector<CaseComparison>& cases) {
  Strings parts;
  for (const std::string& name : verdict_names()) {
    const auto has_it = [&](const CaseComparison& found) { return name_of(found.verdict) == name; };
    const auto count = std::count_if(cases.begin(), cases.end(), has_it);
    if (count > 0) parts.push_back(fmt::format("{} {}", count, name));
  }
  return join(parts, ", ");
}

std::string side_text(const std::vector<Run>& runs) {
  Strings revisions;
  for (const Run& run : runs) {
    if (!run.context["revision"].empty()) append_once(revisions, run.context["revision"]);
  }
  const std::string what = revisions.size() == 1 ? revisions.front() : counted(revisions.size(), "revision");
  return counted(runs.size(), "run") + (revisions.empty() ? "" : " of " + what);
}

std::string summary(const Sides& sides, const std::vector<CaseComparison>& cases, double threshold) {
  std::string text = fmt::format("Old: {}. New: {}. Threshold: {:g}%.", side_text(sides.before), side_text(sides.after),
                                 100 * threshold);
  if (const std::optional<double> ratio = geometric_mean(cases)) {
    const std::size_t common = std::count_if(
        cases.begin(), cases.end(), [](const CaseComparison& found) { return found.estimate && !found.is_in_doubt; });
    text += fmt::format(" Geometric mean of the times of {}: {}.", counted(common, "common case"), change_text(*ratio));
  }
  return text;
}

// The two times whose ratio is the change, so that a row agrees with itself; without a change, the medians.
std::pair<std::optional<double>, std::optional<double>> shown_times(const CaseComparison& found) {
  if (!found.estimate) return {found.before.seconds(), found.after.seconds()};
  const double before = found.estimate->old_log_seconds;
  return {std::exp(before), std::exp(before + found.estimate->change)};
}

// "1.20 -> 1.08", at those times
std::string rates(const CaseComparison& found, const char* counter) {
  const auto [before, after] = shown_times(found);
  Strings figures;
  for (const auto& [rows, seconds] : {std::pair(&found.before, before), std::pair(&found.after, after)}) {
    std::vector<double> works;
    for (const Result* result : rows->measured) {
      if (const double rate = result->counter(counter).value_or(0); rate > 0) works.push_back(rate * result->seconds);
    }
    if (!works.empty()) figures.push_back(rounded(median(works) / *seconds));
  }
  return join(figures, " -> ");
}

Strings cells(const CaseComparison& found) {
  const auto [before, after] = shown_times(found);
  const auto change = [](double logarithm) { return change_text(std::exp(logarithm)); };
  const std::optional<Estimate>& estimate = found.estimate;
  const std::string bus = rates(found, "busbw_GB/s");
  const std::string flops = rates(found, "TFLOP/s");
  return {name_of(found.verdict),
          short_name(found.name),
          before ? duration_text(*before) : "",
          after ? duration_text(*after) : "",
          estimate ? change(estimate->change) : "",
          estimate ? change(estimate->sure.low) + " to " + change(estimate->sure.high) : "",
          flops,
          bus.empty() && flops.empty() ? rates(found, "GB/s") : "",
          bus,
          remark_on(found)};
}

// Keeps the first rows, up to `bytes` of text, and returns how many it drops.
std::size_t cut_to(std::vector<Strings>& rows, std::size_t bytes) {
  std::size_t kept = 0;
  for (std::size_t used = 0; kept < rows.size(); ++kept) {
    used += join(rows[kept], " | ").size();
    if (used > bytes) break;
  }
  const std::size_t dropped = rows.size() - kept;
  rows.resize(kept);
  return dropped;
}

Strings short_list(Strings items, bool is_limited) {
  std::size_t used = 0;
  const std::size_t dropped = std::erase_if(
      items, [&](const std::string& item) { return is_limited && (used += item.size()) > kMarkdownListBytes; });
  if (dropped > 0) items.push_back(fmt::format("and {} more", dropped));
  return items;
}

std::string as_page(const Sides& sides, const std::vector<CaseComparison>& cases, const SharedOptions& options) {
  const std::vector<Column> columns{{"verdict"},
                                    {"case", Column::name},
                                    {"old", Column::number},
                                    {"new", Column::number},
                                    {"change", Column::number},
                                    {"bounds", Column::number},
                                    {"TFLOP/s", Column::optional_number},
                                    {"GB/s", Column::optional_number},
                                    {"bus GB/s", Column::optional_number},
                                    {"note"}};
  const bool is_markdown = options.format == Format::markdown;
  std::vector<Strings> notable;
  std::vector<Strings> unclear;
  std::vector<Strings> same;
  for (const CaseComparison& found : cases) {
    const bool is_plain = found.verdict == Verdict::same && !found.work_changed && found.after.failed == nullptr;
    (is_plain ? same : found.verdict == Verdict::unclear ? unclear : notable).push_back(cells(found));
  }
  const std::size_t unlisted = cut_to(notable, is_markdown ? kMarkdownTableBytes : std::string::npos) +
                               cut_to(unclear, kMinorTableBytes) + cut_to(same, kMinorTableBytes);
  Page page(options.format);
  page.heading(tally(cases) + (sides.unjudged.empty() ? "" : "; not all could be judged"));
  page.paragraph(summary(sides, cases, options.threshold));
  page.table(columns, notable);
  page.table(columns, unclear);
  page.folded_table("Unchanged", columns, same);
  if (unlisted > 0) page.paragraph(fmt::format("Not listed: {}. --format=json has all.", counted(unlisted, "case")));
  if (const Strings changes = context_changes(sides); !changes.empty()) {
    page.paragraph("The contexts differ:");
    page.list(short_list(changes, is_markdown));
  }
  for (const std::string& note : short_list(caveats(sides, cases, options.threshold), is_markdown)) {
    page.paragraph(note);
  }
  return page.text();
}

}  // namespace

std::string render(const Sides& sides, const std::vector<CaseComparison>& cases, const SharedOptions& options) {
  return options.format == Format::json ? as_json(sides, cases, options.threshold) : as_page(sides, cases, options);
}

}  // namespace layerbench::report
