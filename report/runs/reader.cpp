#include "report/runs/reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <thread>

#include "common/base/text_file.h"
#include "report/options.h"
#include "report/runs/context.h"
#include "report/runs/cut_off.h"
#include "report/runs/formats.h"

namespace layerbench::report {
namespace {

namespace fs = std::filesystem;

constexpr Index kLargestFile = 512 * kMiB;
constexpr std::size_t kMostFiles = 100'000;
constexpr unsigned kMostThreads = 16;

Run parse_any(const std::string& text, const std::string& path) {
  if (trim(text).empty()) throw UsageError("it is empty");
  if (std::optional<Run> run = parse_google_benchmark(text)) return std::move(*run);
  if (std::optional<Run> run = parse_nccl_tests(text, fs::path(path).filename())) return std::move(*run);
  throw UsageError("it is neither Google Benchmark's JSON (--benchmark_out=FILE writes that) nor a log of nccl-tests");
}

bool is_for_people(const fs::path& file) {
  constexpr std::array kExtensions{".md", ".html", ".png", ".svg"};
  return std::find(kExtensions.begin(), kExtensions.end(), file.extension()) != kExtensions.end();
}

Strings files_below(const std::string& folder) {
  Strings files;
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, error);
  for (; !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    std::error_code ignored;
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory(ignored) && !entry->is_other(ignored) && !is_for_people(entry->path())) {
      files.push_back(entry->path());
    }
    if (files.size() > kMostFiles) throw UsageError(fmt::format("{} has over {} files", quote(folder), kMostFiles));
  }
  if (error) throw UsageError(fmt::format("can't read {}: {}", quote(folder), error.message()));
  std::sort(files.begin(), files.end());
  return files;
}

Runs read_all(const Strings& files) {
  Runs read{std::vector<Run>(files.size()), Strings(files.size()), Strings(files.size())};
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < files.size(); i = next++) {
      try {
        read.runs[i] = read_run(files[i]);
      } catch (const std::exception& error) {
        read.left_out[i] = error.what();
        if (dynamic_cast<const CutOff*>(&error) != nullptr) read.cut_off[i] = files[i];
      }
    }
  };
  std::vector<std::thread> threads(std::clamp(std::thread::hardware_concurrency(), 1U, kMostThreads));
  for (std::thread& thread : threads) thread = std::thread(work);
  for (std::thread& thread : threads) thread.join();
  std::erase_if(read.runs, [](const Run& run) { return run.path.empty(); });
  std::erase(read.left_out, "");
  std::erase(read.cut_off, "");
  return read;
}

}  // namespace

Run read_run(const std::string& path) {
  const std::string text = read_text_file(path, kLargestFile);
  const auto with_path = [&](const UsageError& error) {
    return fmt::format("can't use {}: {}", quote(path), error.what());
  };
  try {
    Run run = parse_any(text, path);
    if (const std::string why = why_no_measurement(run.context); !why.empty()) throw UsageError(why);
    if (run.results.empty() && ended_early(run.context)) throw CutOff("it has no results, since its run ended early");
    if (run.results.empty()) throw UsageError("it has no results");
    run.path = path;
    return run;
  } catch (const CutOff& error) {
    throw CutOff(with_path(error));
  } catch (const UsageError& error) {
    throw UsageError(with_path(error));
  }
}

Runs read_runs(const std::string& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return {{read_run(path)}};
  Runs read = read_all(files_below(path));
  if (read.runs.empty() && read.left_out.empty()) {
    throw UsageError(fmt::format("the folder {} has no result files", quote(path)));
  }
  if (read.runs.empty()) {
    throw UsageError(fmt::format("the folder {} has no usable results in its {}; {}", quote(path),
                                 counted(read.left_out.size(), "file"), read.left_out.front()));
  }
  for (const std::string& message : read.left_out) print_note(message);
  return read;
}

void keep_results_safe(const std::vector<Run>& runs, const std::string& output) {
  for (const Run& run : runs) {
    std::error_code ignored;
    if (std::filesystem::equivalent(run.path, output, ignored)) {
      throw UsageError(fmt::format("the output would replace the results in {}", quote(output)));
    }
  }
}

}  // namespace layerbench::report
