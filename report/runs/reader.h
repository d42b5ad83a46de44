#pragma once

#include <string>
#include <vector>

#include "report/runs/run.h"

namespace layerbench::report {

// Google Benchmark's JSON of any version, or a log of nccl-tests; also gzipped, or among other output. Throws a
// UsageError with the file and the cause, also for an emulated or a dry run.
Run read_run(const std::string& path);

struct Runs {
  std::vector<Run> runs;  // at least one, in the order of their paths
  Strings left_out;       // for each unusable file, a message with its name and the cause
  Strings cut_off;        // the paths of those among them whose run ended early
};

// A file, or those in a folder and below it, apart from hidden ones, pages and pictures. Each that is left out gets a
// note on standard error. Throws UsageError if none is usable.
Runs read_runs(const std::string& path);
inline std::vector<Run> usable_runs(const std::string& path) { return read_runs(path).runs; }

// Throws UsageError if `output` is the file of one of the runs.
void keep_results_safe(const std::vector<Run>& runs, const std::string& output);

}  // namespace layerbench::report
