#include "report/export/command.h"

#include <fmt/core.h>

#include "common/base/errors.h"
#include "common/base/program_name.h"
#include "common/program/flag_values.h"
#include "common/results/output_file.h"
#include "report/export/formats.h"
#include "report/options.h"
#include "report/runs/reader.h"

namespace layerbench::report {
namespace {

std::vector<Run> matching_results(std::vector<Run> runs, const NameFilter& filter) {
  for (Run& run : runs) std::erase_if(run.results, [&](const Result& result) { return !filter.matches(result.name); });
  std::erase_if(runs, [](const Run& run) { return run.results.empty(); });
  if (runs.empty()) throw UsageError(fmt::format("--filter {} matches no case", quote(filter.pattern())));
  return runs;
}

}  // namespace

int run_export(const Strings& arguments) {
  bool is_csv = true;
  std::string metric(kRealTime);
  std::string output;
  NameFilter filter;
  Flags flags(program_name() + " export FILE|DIR", "Writes results for other tools.", "");
  flags.value("--format", "csv|github-action", "Tidy CSV (the default), or github-action-benchmark's custom JSON",
              [&](Flags::Text text) {
                is_csv = flag_values::one_of(text, {"csv", "github-action"}) == 0;
              });
  flags.text("--metric", "COUNTER", "For github-action: this in place of real_time, such as TFLOP/s", metric);
  flags.text("-o,--output", "FILE", "In place of standard output", output);
  add_filter_flag(flags, filter);
  const std::optional<Strings> path = parse_command(flags, arguments, {"FILE"});
  if (!path) return 0;
  if (is_csv && metric != kRealTime) throw UsageError("--metric is for --format=github-action; CSV has every counter");

  const std::vector<Run> runs = matching_results(usable_runs(path->front()), filter);
  if (!is_csv && runs.size() > 1) {
    throw UsageError(fmt::format("github-action takes one run, and {} has {}", quote(path->front()), runs.size()));
  }
  keep_results_safe(runs, output);
  const std::string text = is_csv ? tidy_csv(runs) : github_action_json(runs.front(), metric);
  output.empty() ? print(text) : OutputFile(output).write(text);
  return 0;
}

}  // namespace layerbench::report
