#include "common/comm/mpirun_deadline.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <unistd.h>

#include <array>
#include <optional>
#include <string>

#include "common/base/terminal.h"
#include "common/comm/launcher.h"

namespace layerbench {
namespace {

// The shell outlives this process.
void run_detached(std::string script) {
  std::string shell = "/bin/sh";
  std::string flag = "-c";
  const std::array<char*, 4> arguments{shell.data(), flag.data(), script.data(), nullptr};

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  for (const int file : {0, 1, 2}) posix_spawn_file_actions_addopen(&files, file, "/dev/null", O_RDWR, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);  // mpirun kills the rank's group
  posix_spawn(nullptr, shell.c_str(), &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
}

}  // namespace

void give_mpirun_a_deadline(int seconds) {
  const std::optional<Mpirun> mpirun = mpirun_spans_nodes() ? own_mpirun() : std::nullopt;
  if (!mpirun) return;
  // Its folder in /proc can't pass to another process, as its id can. SIGTERM would make Open MPI 4.1 crash.
  run_detached(fmt::format("cd /proc/{0} && sleep {1} && test -e exe && kill -KILL {0}", mpirun->launcher, seconds));
}

}  // namespace layerbench
