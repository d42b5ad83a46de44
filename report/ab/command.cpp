#include "report/ab/command.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "common/base/errors.h"
#include "common/base/program_name.h"
#include "common/base/terminal.h"
#include "common/program/flag_values.h"
#include "report/ab/rounds.h"
#include "report/ab/side.h"
#include "report/compare/command.h"

namespace layerbench::report {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostRounds = 500;
constexpr std::size_t kTriesForAllCases = 2;  // of the old side, whose death says nothing about the new one

struct AbOptions {
  GateOptions gate;
  Strings executables;
  Strings launcher;
  Strings bench_flags;
  double budget_seconds = 60;
  std::size_t most_rounds = kMostRounds;
  std::string keep;
  bool no_turns = false;
};

class ScratchFolder {
 public:
  ScratchFolder() : path_(fs::temp_directory_path() / "layerbench-ab-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr)
      throw std::system_error(errno, std::generic_category(), "can't make " + path_);
  }
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

std::optional<AbOptions> parse_ab(const Strings& arguments) {
  AbOptions options;
  Flags flags(program_name() + " ab OLD_BENCH NEW_BENCH [-- BENCH_FLAGS]",
              "Runs two executables in alternation, until every case is settled or the time is up, and compares them.",
              kGateExitStatus);
  add_gate_flags(flags, options.gate);
  flags.value("--budget", "SECONDS", "For all rounds; the first always ends (default 60)",
              [&](Flags::Text text) { options.budget_seconds = flag_values::seconds(text); });
  flags.value("--rounds", "N", fmt::format("At most this many pairs of runs (default {})", kMostRounds),
              [&](Flags::Text text) { options.most_rounds = flag_values::whole_number(text, 1, kMostRounds); });
  flags.value("--launcher", "COMMAND", "Starts each run, such as 'mpirun -n 8 --bind-to none'",
              [&](Flags::Text text) { options.launcher = text.empty() ? Strings{} : command_words(text); });
  flags.text("--keep", "DIR", "Keep the runs' files, in DIR/old and DIR/new", options.keep);
  flags.toggle("--no_turns", "Let each run end before the next starts", options.no_turns);
  for (const char* name : {"--case", "--suite", "--model", "--threads", "--backend", "--benchmark_filter"}) {
    flags.refuse(name, fmt::format("{} is a flag of the two executables, and goes after --", name));
  }
  const auto dashes = std::find(arguments.begin(), arguments.end(), "--");
  const std::optional<Strings> operands = parse_command(flags, {arguments.begin(), dashes}, {"OLD_BENCH", "NEW_BENCH"});
  if (!operands) return std::nullopt;
  options.executables = *operands;
  if (dashes != arguments.end()) options.bench_flags.assign(dashes + 1, arguments.end());
  return options;
}

void refuse_misuse(const AbOptions& options) {
  // A job's ranks can start MPI only once.
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr || std::getenv("PMI_RANK") != nullptr) {
    throw UsageError("ab starts each MPI job itself: run it alone, with --launcher='mpirun -n N'");
  }
  for (const std::string& flag : options.bench_flags) {
    if (flag.starts_with("--benchmark_out")) throw UsageError("ab sets --benchmark_out; --keep=DIR keeps the files");
    if (flag == "--suggest") throw UsageError("ab needs a fixed list of cases, so it can't take --suggest");
  }
  for (const char* side : {"old", "new"}) {
    const fs::path folder = fs::path(options.keep) / side;
    if (!options.keep.empty() && fs::exists(folder) && !fs::is_empty(folder)) {
      throw UsageError(fmt::format("--keep: {} is not empty", quote(folder.string())));
    }
  }
}

Strings command_of(const std::string& executable, const AbOptions& options) {
  // Many short runs beat a few long ones, since most of the noise lies between processes. The user's flags come later,
  // and so count instead.
  Strings defaults{"--no_roofline", "--benchmark_min_time=0.1s"};
  // To bench, a name ends only after its "/manual_time".
  const std::string& filter = options.gate.shared.filter.pattern();
  if (!filter.empty() && filter.find('$') == std::string::npos) defaults.push_back("--benchmark_filter=" + filter);
  Strings command = options.launcher;
  for (const Strings& words : {command_words(executable), defaults, options.bench_flags}) {
    command.insert(command.end(), words.begin(), words.end());
  }
  return command;
}

void show_progress(const std::string& text) {
  if (is_capable_terminal(STDERR_FILENO)) fmt::print(stderr, "\r\x1b[K{}\r", text);
}

// Adds a pair of runs, and returns whether it did. Each side goes first in every other round, so that drift falls on
// both alike. The first round is always finished.
bool play_round(Side& before, Side& after, const Strings& names, Children& children, Clock::time_point deadline,
                Sides& sides) {
  Run old_run;
  Run new_run;
  Command first = before.next_run(names, old_run);
  Command second = after.next_run(names, new_run);
  if (sides.before.size() % 2 != 0) std::swap(first, second);
  if (!children.run_in_turns(first, second, sides.before.empty() ? Clock::time_point::max() : deadline)) {
    before.remove_last_file();
    after.remove_last_file();
    return false;
  }
  sides.before.push_back(std::move(old_run));
  sides.after.push_back(std::move(new_run));
  return true;
}

// A run that dies leaves no trace of the cases that it didn't reach.
void note_deaths(const Side& before, const Side& after, Sides& sides) {
  sides.old_is_partial = all_ended_early(sides.before);
  sides.unjudged.clear();
  if (sides.old_is_partial) sides.unjudged.push_back("the cases after " + before.last_death());
  if (!after.last_death().empty()) sides.unjudged.push_back("the cases after " + after.last_death());
}

Sides alternate(const AbOptions& options, Children& children) {
  const ScratchFolder scratch;
  if (options.launcher.empty()) {
    // Open MPI would start a daemon for each run. Without one, all runs have the same session folder, under TMPDIR.
    setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
    setenv("TMPDIR", scratch.path().c_str(), 1);
  }
  const fs::path results = fs::absolute(options.keep.empty() ? scratch.path() : options.keep);
  Side before("OLD_BENCH", command_of(options.executables.front(), options), results / "old", scratch.path());
  Side after("NEW_BENCH", command_of(options.executables.back(), options), results / "new", scratch.path());
  const auto budget = std::chrono::duration<double>(options.budget_seconds);
  const Clock::time_point deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(budget);

  Sides sides{.paired = true};
  show_progress("round 1");
  for (Strings names; play_round(before, after, names, children, deadline, sides);) {
    if (sides.before.size() == 1 && !options.gate.force) require_same_hardware(sides);
    if (names.empty()) note_deaths(before, after, sides);  // the round had all cases
    if (sides.before.size() == options.most_rounds || Clock::now() >= deadline) break;
    if (sides.before.size() < kTriesForAllCases && sides.old_is_partial) continue;
    names = next_cases(sides, options.gate.shared.filter, options.gate.shared.threshold);
    if (names.empty()) break;
    show_progress(fmt::format("round {}: {}", sides.before.size() + 1, counted(names.size(), "case")));
  }
  show_progress("");
  return sides;
}

}  // namespace

int run_ab(const Strings& arguments) {
  const std::optional<AbOptions> options = parse_ab(arguments);
  if (!options) return 0;
  refuse_misuse(*options);
  int interruption = 0;
  const Sides sides = [&] {
    Children children(!options->no_turns);
    Sides played = alternate(*options, children);
    interruption = children.interruption();
    return played;
  }();
  if (interruption == 0) return conclude(sides, options->gate);

  print_note(fmt::format("interrupted after {}", counted(sides.before.size(), "round")));
  if (!sides.before.empty()) conclude(sides, options->gate);
  std::signal(interruption, SIG_DFL);
  std::raise(interruption);
  return 128 + interruption;  // process 1 of a container survives its own signals
}

}  // namespace layerbench::report
