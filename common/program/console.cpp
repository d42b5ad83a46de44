#include "common/program/console.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "common/base/figures.h"
#include "common/base/folding.h"
#include "common/harness/workload.h"

namespace layerbench {

struct Console::Figure {
  enum class Form { time, microseconds, rate, percent, ratio, whole, bar };

  const char* title;
  const char* counter;
  Form form;
  std::size_t width;
  int place;  // in the queue for room
};

namespace {

constexpr int kBold = 1;
constexpr int kFaint = 2;
constexpr int kErrorColor = 31;
constexpr int kCaveatColor = 33;
constexpr int kBarColor = 36;

// A row's indentation, its time, its main figures and its marks.
constexpr std::size_t kBesideTheKeys = 46;
constexpr std::size_t kRoomForMarks = 7;
constexpr std::size_t kRepetitionWidth = 6;

// The counters that are worth a column, as far as the work tells.
std::set<std::string> counters_of(const Section& section, const Job& job, bool has_roofline) {
  std::set<std::string> counters{"", "noise_pct", "min_us", "p95_us", "samples"};
  for (const Case* spec : section.cases()) {
    const Workload workload = Workload::of(*spec);
    const bool is_link = workload.link().bytes > 0;
    const auto has_baselines = [](const Step& step) { return !step.baselines.empty(); };
    if (is_link) counters.insert({"algbw_GB/s", "busbw_GB/s"});
    const auto multiplies = [](const Step& step) { return step.gemm_type.has_value(); };
    if (!is_link && (workload.cost().flop_count / 4 > workload.cost().bytes_moved ||
                     std::ranges::any_of(workload.steps(), multiplies)))
      counters.insert("TFLOP/s");
    if (!workload.communicates() && workload.cost().bytes_moved > 0) {
      counters.insert({"GB/s", has_roofline ? "roofline_pct" : ""});
    }
    if (spec->is_anothers()) counters.insert("speedup");
    if (std::ranges::any_of(workload.steps(), has_baselines)) counters.insert({"speedup", "overlap_pct"});
  }
  if (job.launch.ranks() > 1) counters.insert("skew_pct");
  if (job.launch.backend == Backend::cuda) counters.insert("sm_clock_mhz");
  return counters;
}

std::string padded(const std::string& text, std::size_t width, bool is_right) {
  const std::string padding(width - std::min(width, width_of(text)), ' ');
  return (is_right ? padding + text : text + padding) + "  ";
}

bool is_size(const Case& spec, const std::string& key) {
  return std::ranges::find(spec.family().keys, key, &Key::name)->kind == Key::Kind::size;
}

std::string trimmed_line(std::string line) { return line.erase(line.find_last_not_of(' ') + 1) + "\n"; }

}  // namespace

Console::Console(const Job& job, const Style& style) : job_(job), style_(style) {
  std::vector<const Case*> shown;
  for (std::size_t i = 0; i < job.cases.size(); ++i) {
    if (!job.is_reported_by_its_feature(i)) shown.push_back(&job.cases[i]);
  }
  const std::size_t beside = kBesideTheKeys + (job.options.repetitions > 1 ? kRepetitionWidth + 2 : 0);
  sections_ = sections_of(shown, std::max(style.width, beside) - beside);
  for (const Section& section : sections_) {
    for (const Case* spec : section.cases()) section_of_[spec] = &section;
  }
}

std::string Console::header(const Context& context) const {
  Strings lines{device_text(context), context.notes};
  for (const auto& [key, value] : context.custom) lines.push_back(fmt::format("{}: {}", key, value));
  if (const std::string warning = warning_on(context); !warning.empty()) lines.push_back("Warning: " + warning);
  std::string text;
  for (const std::string& line : lines) text += line.empty() ? "" : printable(line) + "\n";
  return folded(text, style_.width, 2);
}

std::string Console::line(const Row& row) {
  if (!job_.options.interleave) return draw(row);
  held_.emplace(row.case_index, row);
  return "";
}

std::string Console::footer(const Context& context, const std::vector<Row>& /*rows*/) {
  std::string text;
  for (const auto& [index, row] : held_) text += draw(row);
  const std::string ceilings = ceilings_text(context, rounded);
  const std::string below =
      marks_.legend(style_.width) + (ceilings.empty() ? "" : folded("  Ceilings: " + ceilings + "\n", style_.width, 2));
  return text + (below.empty() ? "" : "\n" + below);
}

std::string Console::open(const Section& section) {
  using enum Figure::Form;
  static constexpr std::array<Figure, 16> kFigures{{{"Time", "", time, 7, 0},
                                                    {"Noise", "noise_pct", percent, 5, 2},
                                                    {"Min", "min_us", microseconds, 7, 8},
                                                    {"p95", "p95_us", microseconds, 7, 8},
                                                    {"Samples", "samples", whole, 7, 9},
                                                    {"Skew", "skew_pct", percent, 5, 6},
                                                    {"SM MHz", "sm_clock_mhz", whole, 6, 5},
                                                    {"TFLOP/s", "TFLOP/s", rate, 7, 1},
                                                    {"GB/s", "GB/s", rate, 6, 1},
                                                    {"algbw GB/s", "algbw_GB/s", rate, 10, 3},
                                                    {"busbw GB/s", "busbw_GB/s", rate, 10, 1},
                                                    {"Speed-up", "speedup", ratio, 8, 0},
                                                    {"Overlap", "overlap_pct", percent, 7, 0},
                                                    {"Roofline", "roofline_pct", percent, 8, 1},
                                                    {"", "roofline_pct", bar, 8, 4},
                                                    {"", "roofline_pct", bar, 16, 7}}};
  open_ = &section;
  std::string titles = "  ";
  for (const Section::KeyColumn& column : section.columns()) {
    titles += padded(column.key, column.width, is_size(*section.cases().front(), column.key));
  }
  if (job_.options.repetitions > 1) titles += padded("Run", kRepetitionWidth, false);

  const std::set<std::string> counters = counters_of(section, job_, style_.has_roofline);
  std::vector<const Figure*> wanted;
  for (const Figure& figure : kFigures) {
    if (counters.contains(figure.counter)) wanted.push_back(&figure);
  }
  std::ranges::stable_sort(wanted, {}, &Figure::place);
  figures_.clear();
  std::size_t used = titles.size() + kRoomForMarks;
  for (const Figure* figure : wanted) {
    // The long bar takes the place of the short one.
    const auto shorter = std::ranges::find(figures_, bar, &Figure::form);
    const bool replaces = figure->form == bar && shorter != figures_.end();
    const std::size_t needs = figure->width + 2 - (replaces ? (*shorter)->width + 2 : 0);
    if (figure->place > 0 && used + needs > style_.width) continue;
    used += needs;
    if (replaces) figures_.erase(shorter);
    figures_.push_back(figure);
  }
  std::ranges::sort(figures_);
  for (const Figure* figure : figures_) titles += padded(figure->title, figure->width, true);
  titles.erase(titles.find_last_not_of(' ') + 1);
  return "\n" + folded(painted(section.heading(), kBold) + "\n", style_.width, 2) + painted(titles, kFaint) + "\n";
}

std::string Console::draw(const Row& row) {
  const Case& spec = job_.cases[row.case_index];
  const auto error = [&](const std::string& prefix) {
    return folded("    " + painted(prefix + printable(row.message), kErrorColor) + "\n", style_.width);
  };
  const auto section = section_of_.find(&spec);
  if (section == section_of_.end()) return row.status == Row::Status::failed ? error(spec.name() + ": ") : "";

  const std::string opening = section->second == open_ ? "" : open(*section->second);
  const bool is_new = std::exchange(last_case_, row.case_index) != row.case_index;
  std::string text = "  ";
  for (const Section::KeyColumn& column : open_->columns()) {
    text += padded(is_new ? Section::cell(spec, column) : "", column.width, is_size(spec, column.key));
  }
  if (job_.options.repetitions > 1) {
    text += padded(row.aggregate.empty() ? std::to_string(row.repetition + 1) : row.aggregate, kRepetitionWidth, false);
  }
  if (row.status == Row::Status::failed) return opening + text + painted("ERROR", kErrorColor) + "\n" + error("");
  if (row.status == Row::Status::skipped) {
    return opening + text + painted("skipped", kCaveatColor) + "  " + marks_.of(row) + "\n";
  }
  for (const Figure* figure : figures_) text += padded(cell(row, *figure), figure->width, true);
  const std::string marks = marks_.of(row);
  if (!marks.empty()) text += painted(marks, row.caveats.empty() ? kFaint : kCaveatColor);
  return opening + folded(trimmed_line(text), style_.width, 2);
}

std::string Console::cell(const Row& row, const Figure& figure) const {
  using enum Figure::Form;
  const std::optional<double> value = figure.form == time ? row.seconds : row.counter(figure.counter);
  const bool is_spread = row.aggregate == "stddev" || row.aggregate == "cv";
  if (figure.form == bar)
    return value && !is_spread ? painted(layerbench::bar(*value / 100, figure.width), kBarColor) : "";
  if (!value) return "-";
  if (row.holds_fractions()) return fmt::format("{:.1f}%", 100 * *value);
  const std::optional<TimeUnit>& unit = job_.options.time_unit;
  switch (figure.form) {
    case time:
    case microseconds: {
      const double seconds = figure.form == time ? *value : *value / 1e6;
      if (unit) return rounded(seconds * unit->per_second) + " " + unit->name;
      return seconds < 1e-9 ? fmt::format("{:.2f} ns", seconds * 1e9) : duration_text(seconds);
    }
    case rate: return *value < 0.001 && *value > 0 ? fmt::format("{:.1e}", *value) : rounded(*value);
    case percent: return fmt::format("{:.{}f}%", *value, std::abs(*value) < 9.95 ? 1 : 0);
    case ratio: return fmt::format("{:.2f}x", *value);
    default: return fmt::format("{:.0f}", *value);
  }
}

std::string Console::painted(const std::string& text, int color) const {
  return style_.color ? fmt::format("\x1b[{}m{}\x1b[0m", color, text) : text;
}

}  // namespace layerbench
