#pragma once

#include <sys/stat.h>

#include <cstdlib>
#include <optional>
#include <string>

// How `bench-report ab` gives each of two runs its end of a socket, over which they take turns. It is a variable and
// not a flag, so that other executables ignore it.
namespace layerbench {

inline constexpr const char* kTurnSocketVariable = "LAYERBENCH_TURNS";

// With the inode, since a launcher may close the socket and its number then goes to another file.
inline std::string name_of_socket(int socket) {
  struct stat status {};
  const bool is_socket = fstat(socket, &status) == 0 && S_ISSOCK(status.st_mode);
  return is_socket ? std::to_string(socket) + ":" + std::to_string(status.st_ino) : "";
}

inline std::optional<int> inherited_turn_socket() {
  const char* name = std::getenv(kTurnSocketVariable);
  if (name == nullptr || *name == '\0') return std::nullopt;
  const auto socket = static_cast<int>(std::strtol(name, nullptr, 10));
  return name_of_socket(socket) == name ? std::optional(socket) : std::nullopt;
}

}  // namespace layerbench
