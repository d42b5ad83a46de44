#include "report/compare/remarks.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "common/base/program_name.h"
#include "common/base/statistics.h"
#include "report/runs/context.h"

namespace layerbench::report {
namespace {

constexpr std::size_t kEnoughRuns = 5;
constexpr std::size_t kEnoughRounds = 12;

bool fails_on_both_sides(const CaseComparison& found) {
  return found.after.failed != nullptr && found.verdict != Verdict::broken;
}

std::string status_remark(const CaseComparison& found) {
  const Rows& before = found.before;
  const Rows& after = found.after;
  if (after.failed != nullptr) {
    return fmt::format("{}: {}", fails_on_both_sides(found) ? "fails on both sides" : "fails", after.failed->message);
  }
  if (after.measured.empty()) return after.skipped != nullptr ? "skipped: " + after.skipped->message : "not run";
  if (before.empty() && found.verdict == Verdict::unclear) return "never compared: the old side ended before it";
  if (before.failed != nullptr) return "failed before: " + before.failed->message;
  return before.measured.empty() && before.skipped != nullptr ? "skipped before: " + before.skipped->message : "";
}

Strings changes_beside_time(const CaseComparison& found) {
  constexpr double kClocksApart = 0.02;
  Strings changes;
  if (found.work_changed) changes.emplace_back("its FLOPs or bytes changed");
  const double old_clock = found.before.counter("sm_clock_mhz").value_or(0);
  const double new_clock = found.after.counter("sm_clock_mhz").value_or(0);
  if (old_clock > 0 && new_clock > 0 && std::abs(new_clock / old_clock - 1) > kClocksApart) {
    changes.push_back(fmt::format("SM clock {} -> {} MHz", rounded(old_clock), rounded(new_clock)));
  }
  for (const auto& [rows, verb] : {std::pair(&found.before, "was "), std::pair(&found.after, "is ")}) {
    for (const Result* result : rows->measured) {
      for (const std::string& caveat : result->caveats) append_once(changes, verb + caveat);
    }
  }
  // Programs that time by other means seldom check their results.
  if (found.before.measured.back()->name != found.after.measured.back()->name) {
    if (found.before.counter("verified").value_or(0) == 0) changes.emplace_back("the old side was never verified");
    if (found.after.counter("verified").value_or(0) == 0) changes.emplace_back("the new side was never verified");
  }
  const Difference label{"label", found.before.measured.back()->label, found.after.measured.back()->label};
  if (label.before != label.after) changes.push_back(label.text());
  return changes;
}

// Empty if none is unclear.
std::string advice(const Sides& sides, const std::vector<CaseComparison>& cases, double threshold) {
  constexpr double kHopeless = 30;
  std::vector<double> growths;
  for (const CaseComparison& found : cases) {
    if (found.verdict != Verdict::unclear || !found.estimate || found.is_in_doubt) continue;
    growths.push_back(std::min(kHopeless, growth_needed(*found.estimate, threshold)));
  }
  if (growths.empty()) return "";
  const std::size_t runs = std::min(sides.before.size(), sides.after.size());
  if (runs < (sides.paired ? kEnoughRounds : kEnoughRuns)) {
    return sides.paired ? "To settle what is unclear, allow more rounds: a longer --budget, or fewer cases."
                        : fmt::format(
                              "To settle what is unclear, give each side as a folder of {} or more repeated runs, or "
                              "let '{} ab' alternate the two executables.",
                              kEnoughRuns, program_name());
  }
  const double growth = std::max(2.0, std::ceil(median(growths)));
  if (growth >= kHopeless)
    return "What is unclear lies too near the threshold for this noise; try another --threshold.";
  return sides.paired ? fmt::format("About {} times the --budget would settle half of what is unclear.", growth)
                      : fmt::format("About {} runs a side would settle half of what is unclear.",
                                    growth * static_cast<double>(runs));
}

std::vector<double> changes_of(const std::vector<CaseComparison>& cases) {
  std::vector<double> changes;
  for (const CaseComparison& found : cases) {
    if (found.estimate && !found.is_in_doubt) changes.push_back(found.estimate->change);
  }
  return changes;
}

bool moved_as_a_whole(const std::vector<CaseComparison>& cases, double threshold) {
  const std::vector<double> changes = changes_of(cases);
  const double limit = std::log1p(threshold);
  return changes.size() > 1 && (quantile(changes, 0.1) > limit || quantile(changes, 0.9) < -limit);
}

}  // namespace

std::string remark_on(const CaseComparison& found) {
  Strings parts = found.estimate ? changes_beside_time(found) : Strings{};
  if (std::string status = status_remark(found); !status.empty()) parts.insert(parts.begin(), std::move(status));
  return join(parts, "; ");
}

std::optional<double> geometric_mean(const std::vector<CaseComparison>& cases) {
  const std::vector<double> changes = changes_of(cases);
  return changes.empty() ? std::nullopt : std::optional(std::exp(mean(changes)));
}

Strings context_changes(const Sides& sides) {
  Strings texts;
  for (const Difference& found : context_differences(sides.before.back().context, sides.after.back().context)) {
    texts.push_back(found.text());
  }
  return texts;
}

Strings caveats(const Sides& sides, const std::vector<CaseComparison>& cases, double threshold) {
  const RunContext& before = sides.before.back().context;
  const RunContext& after = sides.after.back().context;
  Strings notes;
  for (const std::string& why : sides.unjudged) append_once(notes, not_judged(why));
  if (std::none_of(cases.begin(), cases.end(), is_timed)) notes.emplace_back("No case was measured on both sides.");
  if (const std::size_t count = std::count_if(cases.begin(), cases.end(), std::mem_fn(&CaseComparison::is_in_doubt))) {
    notes.push_back(fmt::format("Disturbed, and so unclear: {}. Measure again on idle cores{}.", counted(count, "case"),
                                sides.paired ? ", or allow more rounds" : ""));
  }
  const std::size_t failing = std::count_if(cases.begin(), cases.end(), fails_on_both_sides);
  if (failing > 0)
    notes.push_back(fmt::format("Failing on both sides, and so no alarm: {}.", counted(failing, "case")));
  if (is_from_nccl_tests(before) != is_from_nccl_tests(after)) notes.emplace_back(kNcclTestsMethod);
  const bool is_elsewhere = before["host_name"] != after["host_name"] || before.machine() != after.machine();
  if (is_elsewhere && moved_as_a_whole(cases, threshold)) {
    notes.emplace_back("Nearly all cases moved one way, and the machine changed: that may be the cause, not the code.");
  }
  if (sides.before.size() == 1 && sides.after.size() == 1) {
    notes.emplace_back("One run a side doesn't show the noise between runs, so only gross changes count.");
  }
  if (sides.paired && sides.before.size() > 1) {
    notes.emplace_back(
        "The change is that of the rounds, pair by pair, and the new time is the old one with that change. The bounds "
        "hold for all cases at once, so they are wider than those by which one case is judged the same.");
  }
  if (std::string text = advice(sides, cases, threshold); !text.empty()) notes.push_back(std::move(text));
  return notes;
}

}  // namespace layerbench::report
