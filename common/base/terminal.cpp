#include "common/base/terminal.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "common/base/folding.h"

namespace layerbench {
namespace {

std::size_t own_width(int descriptor) {
  winsize size{};
  if (ioctl(descriptor, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : kNarrowTerminal;
}

std::string descriptor_path(pid_t process, int descriptor) {
  return fmt::format("/proc/{}/fd/{}", process, descriptor);
}

// Not if a script around the rank has sent it elsewhere.
bool reaches_mpirun(int descriptor, const Mpirun& mpirun) {
  struct stat own {};
  struct stat first {};
  return fstat(descriptor, &own) == 0 && stat(descriptor_path(mpirun.rank, descriptor).c_str(), &first) == 0 &&
         own.st_dev == first.st_dev && own.st_ino == first.st_ino && !S_ISREG(own.st_mode);
}

}  // namespace

std::optional<Mpirun> own_mpirun() {
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr && std::getenv("PMI_SIZE") == nullptr) return std::nullopt;
  pid_t rank = getpid();
  for (pid_t process = getppid(); process > 1;) {
    std::ifstream status(fmt::format("/proc/{}/status", process));
    std::string name;
    pid_t parent = 0;
    for (std::string word; status >> word;) {
      if (word == "Name:") status >> name;
      if (word == "PPid:") status >> parent;
    }
    name = name.substr(0, name.find('.'));  // mpirun.openmpi, mpiexec.hydra
    if (name == "mpirun" || name == "mpiexec" || name == "orterun" || name == "prterun") return Mpirun{process, rank};
    if (name == "orted" || name == "prted") break;
    if (name != "hydra_pmi_proxy") rank = process;
    process = parent;
  }
  return std::nullopt;
}

// Open MPI gives a rank a terminal as its standard output and a pipe as its standard error, wherever its own go.
std::size_t terminal_width(int descriptor) {
  const std::optional<Mpirun> mpirun = own_mpirun();
  if (!mpirun) return std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr ? own_width(descriptor) : 0;
  const std::string path = descriptor_path(mpirun->launcher, descriptor);
  struct stat theirs {};
  if (!reaches_mpirun(descriptor, *mpirun) || stat(path.c_str(), &theirs) != 0 || !S_ISCHR(theirs.st_mode)) return 0;
  const int terminal = open(path.c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  const std::size_t width = own_width(terminal);
  close(terminal);
  return width;
}

bool is_capable_terminal(int descriptor) {
  const char* terminal = std::getenv("TERM");
  return terminal_width(descriptor) > 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

void print_message(std::string_view text) {
  const char* over_progress = is_capable_terminal(STDERR_FILENO) ? "\x1b[K" : "";
  std::fputs((over_progress + folded(std::string(text) + "\n", terminal_width(STDERR_FILENO), 2)).c_str(), stderr);
}

}  // namespace layerbench
