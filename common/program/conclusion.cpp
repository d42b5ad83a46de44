#include "common/program/conclusion.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "common/base/figures.h"
#include "common/base/fitted_table.h"
#include "common/base/folding.h"
#include "common/program/sections.h"

namespace layerbench {
namespace {

using RowList = std::vector<const Row*>;

// Beyond what any operator but a GEMM does with a byte.
constexpr double kFlopsPerByteOfAGemm = 4;

// The counter that a family's rows are judged by; none for their time.
std::string merit_of(const RowList& rows) {
  const auto several_have = [&](const char* counter) {
    return std::ranges::count_if(rows, [&](const Row* row) { return row->counter(counter) > 0; }) > 1;
  };
  const auto computes = [](const Row* row) {
    return row->counter("flop_count") > kFlopsPerByteOfAGemm * row->counter("bytes_moved").value_or(0);
  };
  if (several_have("speedup")) return "speedup";
  if (several_have("busbw_GB/s")) return "busbw_GB/s";
  if (std::ranges::any_of(rows, computes)) return "TFLOP/s";
  return several_have("GB/s") ? "GB/s" : "";
}

std::string merit_text(const Row& row, const std::string& merit) {
  if (merit.empty()) return duration_text(row.seconds);
  const double value = row.counter(merit).value();
  if (merit == "speedup") return fmt::format("{:.2f}x", value);
  return rounded(value) + (merit == "busbw_GB/s" ? " GB/s busbw" : " " + merit);
}

void add_best_and_worst(RowList rows, const Findings& findings, std::vector<Strings>& lines) {
  const std::string merit = merit_of(rows);
  const auto value = [&](const Row* row) { return merit.empty() ? 1 / row->seconds : row->counter(merit).value_or(0); };
  std::erase_if(rows, [&](const Row* row) { return value(row) <= 0; });
  if (rows.size() < 2) return;
  std::vector<const Case*> cases;
  for (const Row* row : rows) cases.push_back(&findings.cases[row->case_index]);
  const Section section(cases);
  const auto [worst, best] = std::ranges::minmax(rows, {}, value);
  for (const Row* row : {best, worst}) {
    lines.push_back({row == best ? row->family : "", row == best ? "best" : "worst", merit_text(*row, merit),
                     section.own_keys(findings.cases[row->case_index]) + (row->is_disturbed() ? " (disturbed)" : "")});
  }
}

std::string best_and_worst(const Findings& findings, const Strings& covered) {
  Strings families;
  std::map<std::string, RowList> rows;
  for (const Row& row : findings.rows) {
    if (row.counter("verified") != 1 || row.counter("speedup_over_original") ||
        std::ranges::count(covered, row.family) > 0)
      continue;
    append_once(families, row.family);
    rows[row.family].push_back(&row);
  }
  std::vector<Strings> lines{Strings(4)};
  for (const std::string& family : families) add_best_and_worst(rows[family], findings, lines);
  return lines.size() == 1 ? ""
                           : "\nBest and worst\n" + fitted_table({{}, {}, {true}, {}}, lines, findings.width, "  ");
}

std::string verdict_on(const RowList& rows) {
  Strings counts;
  for (const auto& [status, word] :
       {std::pair(Row::Status::failed, "FAILED"), std::pair(Row::Status::measured, "right"),
        std::pair(Row::Status::skipped, "skipped")}) {
    if (const auto count = std::ranges::count(rows, status, &Row::status))
      counts.push_back(fmt::format("{} {}", count, word));
  }
  std::vector<double> speedups;
  for (const Row* row : rows) {
    if (const std::optional<double> speedup = row->counter("speedup")) speedups.push_back(*speedup);
  }
  if (speedups.empty()) return join(counts, ", ");
  constexpr double kFewSamples = 10;
  const auto has_few = [&](const Row* row) { return row->counter("samples").value_or(kFewSamples) < kFewSamples; };
  const char* doubt = std::ranges::any_of(rows, &Row::is_disturbed) ? " (disturbed)"
                      : std::ranges::any_of(rows, has_few)          ? " (from few samples)"
                                                                    : "";
  const auto [least, most] = std::ranges::minmax(speedups);
  return fmt::format("{}; {}{:.2f}x as fast as own{}", join(counts, ", "),
                     most - least >= 0.01 ? fmt::format("{:.2f}x to ", least) : "", most, doubt);
}

// For each implementation: is it right, and is it faster?
std::string verdicts(const Findings& findings, Strings& covered) {
  Strings order;
  std::map<std::string, RowList> rows;
  for (const Row& row : findings.rows) {
    const Case& spec = findings.cases[row.case_index];
    if (!spec.is_anothers()) continue;
    append_once(covered, row.family);
    append_once(order, row.family + "/impl:" + spec.text("impl"));
    rows[row.family + "/impl:" + spec.text("impl")].push_back(&row);
  }
  std::vector<Strings> lines;
  for (const std::string& name : order) lines.push_back({name, verdict_on(rows[name])});
  return lines.empty() ? "" : "\nImplementations\n" + definitions(lines, findings.width, "  ");
}

// As it was typed, unless a script has given a long way to a place nearby.
std::string executable_of(const Job& job) {
  const std::filesystem::path typed = job.command.front();
  std::error_code ignored;
  const std::string near = typed.lexically_relative(std::filesystem::current_path(ignored));
  if (!typed.is_absolute() || near.empty() || near.starts_with("..")) return typed;
  return near.find('/') == std::string::npos ? "./" + near : near;
}

// To look into a failure comes first, then what a family has to offer, then to keep the rows and to chart them.
std::pair<std::string, Strings> next_command(const Program& program, const Job& job, const Findings& findings,
                                             const NextCommand& offered) {
  Strings words{executable_of(job)};
  if (!program.host.interpreter.empty()) words = {program.host.interpreter, job.command.front()};
  if (job.launch.ranks() > 1)
    words.insert(words.begin(), {"mpirun", "-n", std::to_string(job.launch.ranks()), "--bind-to", "none"});
  const auto with = [&](const std::string& flag, const Strings& dropped) {
    for (auto word = job.command.begin() + 1; word != job.command.end(); ++word) {
      if (std::ranges::count(dropped, word->substr(0, word->find('='))) == 0) {
        words.push_back(*word);
      } else if (word->find('=') == std::string::npos) {
        ++word;  // its value
      }
    }
    words.push_back(flag);
    return words;
  };
  // No command overwrites the results of this run.
  const Strings file{"--benchmark_out", "--benchmark_out_format"};
  const Strings selection{"--benchmark_out", "--benchmark_out_format", "--case", "--suite", "--benchmark_filter"};
  const auto failed = std::ranges::find(findings.rows, Row::Status::failed, &Row::status);
  if (failed != findings.rows.end()) {
    return {"run the first failed case alone", with("--case=" + findings.cases[failed->case_index].name(), selection)};
  }
  if (!offered.flag.empty()) return {offered.purpose, with(offered.flag, offered.keeps_the_cases ? file : selection)};
  const OutputSettings& output = job.options.output;
  if (output.file.empty() || output.file_format != Format::json) {
    return {"save the rows, for charts and comparisons", with("--benchmark_out=run.json", file)};
  }
  return {"chart the rows",
          {program.report_program.empty() ? executable_of(job) + "-report" : program.report_program, "dashboard",
           output.file, "-o", "page.html"}};
}

}  // namespace

std::string conclusion_of(const Program& program, const Job& job, const Findings& findings) {
  std::string text;
  Strings covered;
  NextCommand offered;
  for (const auto& feature : program.features) {
    const std::optional<Conclusion> own = feature->conclude(findings);
    if (!own) continue;
    text += own->text;
    covered.push_back(own->family);
    offered = own->next;
  }
  text += verdicts(findings, covered);
  text += best_and_worst(findings, covered);
  if (!program.host.has_a_command) return text;
  const auto [purpose, words] = next_command(program, job, findings, offered);
  return text + folded(fmt::format("\nNext, to {}:\n", purpose), findings.width) +
         folded_command(words, findings.width, "  ");
}

}  // namespace layerbench
