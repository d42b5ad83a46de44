#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "common/base/text.h"
#include "common/device/backend.h"
#include "common/harness/sampler.h"
#include "common/results/recorder.h"

namespace layerbench {

struct Program;

struct Options {
  enum class Task { measure, describe, list, answer };

  Task task = Task::measure;
  std::string answer;  // to --help, --version or --families

  Strings patterns;
  Strings suites;
  std::string filter;
  Strings plugins;

  std::optional<Backend> backend;
  std::optional<int> threads;
  bool share_gpus = false;

  SamplingPolicy policy;
  int repetitions = 1;
  bool interleave = false;
  bool dry_run = false;
  std::uint64_t seed = 0;
  bool no_roofline = false;
  double peak_tflops = 0;  // 0 unless given
  bool profile = false;
  bool fail_on_skip = false;
  double timeout_seconds = 600;  // 0 for none

  OutputSettings output;
  bool has_file_format = false;
  std::optional<TimeUnit> time_unit;  // if the user has chosen one
  std::optional<std::size_t> columns;
  std::optional<bool> color;
  std::string machine;
  std::string revision;
  std::string notes;
  std::map<std::string, std::string> context;
};

// Of the terminal that standard output is laid out for; 0 if it is not.
std::size_t display_width(const Options& options);

// `arguments` come without the program's name. Throws UsageError.
Options parse_options(const Strings& arguments, const Program& program);

}  // namespace layerbench
