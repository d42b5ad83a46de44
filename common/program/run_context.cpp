#include "common/program/run_context.h"

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <array>
#include <cmath>
#include <ctime>

#include "common/program/version.h"

namespace layerbench {
namespace {

// ISO 8601 in local time, as Google Benchmark writes it.
std::string current_date() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 32> text{};
  std::string date(text.data(), std::strftime(text.data(), text.size(), "%FT%T%z", &local));
  return date.insert(date.size() - 2, ":");
}

// --revision may name another commit than the build's. Seven digits are Git's shortest hash.
std::string title_of(const std::string& label) {
  return label.empty() || label.compare(0, 7, kRevision, 0, 7) == 0 ? kCommitTitle : "";
}

void add_processor(Context& context) {
  const benchmark::CPUInfo& cpu = benchmark::CPUInfo::Get();
  context.num_cpus = cpu.num_cpus;
  context.mhz_per_cpu = static_cast<int>(std::lround(cpu.cycles_per_second / 1e6));
  context.cpu_scaling_enabled = cpu.scaling == benchmark::CPUInfo::ENABLED;
  for (const auto& cache : cpu.caches) {
    context.caches.push_back({cache.type, cache.level, cache.size, cache.num_sharing});
  }
  context.load_avg = cpu.load_avg;
}

}  // namespace

Context gather_context(const Program& program, const Options& options, const Strings& command, const World& world,
                       const Placement& placement) {
  const DeviceInfo& device = placement.device->info();
  Strings words;
  for (const std::string& word : command) words.push_back(shell_word(word));

  Context context{
      .date = current_date(),
      .executable = command.front(),
      .machine = options.machine.empty() ? fmt::format("{} x{}", device.name, world.size()) : options.machine,
      .revision = options.revision.empty() ? kRevision : options.revision,
      .revision_date = kRevisionDate,
      .revision_title = title_of(options.revision),
      .backend = std::string(name_of(device.backend)),
      .ranks = placement.ranks,
      .cache_bytes = device.cache_bytes,
      .emulated = program.emulated,
      .dry_run = options.dry_run,
      .repetitions = options.repetitions,
      .seed = options.seed,
      .versions = program.library_versions(device.backend),
      .command_line = join(words, " "),
      .notes = options.notes,
      .custom = options.context,
  };
  add_processor(context);
  context.versions.insert(device.versions.begin(), device.versions.end());
  context.versions.insert({{"layerbench", kVersion}, {"google_benchmark", kGoogleBenchmarkVersion}});
  if (const std::string mpi = world.library_version(); !mpi.empty()) context.versions["mpi"] = mpi;
  return context;
}

}  // namespace layerbench
