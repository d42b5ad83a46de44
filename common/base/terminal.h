#pragma once

#include <sys/types.h>

#include <optional>

#include "common/base/text.h"

// Where output ends up.
namespace layerbench {

// The columns of the terminal that shows a descriptor's output, also by way of mpirun; 0 if none does.
std::size_t terminal_width(int descriptor);

// Whether that terminal understands escape codes.
bool is_capable_terminal(int descriptor);

// A line on standard error, folded to its terminal.
void print_message(std::string_view text);
inline void print_note(std::string_view text) { print_message("note: " + std::string(text)); }

// The mpirun on this host that started this rank, and the first process of the rank: a script or a profiler may stand
// between the two.
struct Mpirun {
  pid_t launcher;
  pid_t rank;
};
std::optional<Mpirun> own_mpirun();

}  // namespace layerbench
