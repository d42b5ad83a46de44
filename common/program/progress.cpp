#include "common/program/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "common/base/terminal.h"

namespace layerbench {

std::string progress_text(std::size_t done, std::size_t total, double elapsed_seconds, const std::string& name,
                          std::size_t width) {
  std::string left;
  if (done > 0) {
    const double seconds = std::ceil(elapsed_seconds * static_cast<double>(total - done) / static_cast<double>(done));
    left = seconds < 120 ? fmt::format("about {:.0f} s left: ", seconds)
                         : fmt::format("about {:.0f} min left: ", seconds / 60);
  }
  return fmt::format("[{}/{}] {}{}", done + 1, total, left, name).substr(0, width);
}

// mpirun forwards the two streams in no fixed order, so there the line takes the same way as the rows.
ProgressLine::ProgressLine(std::size_t total, bool wanted) : total_(total) {
  if (wanted && is_capable_terminal(STDERR_FILENO))
    file_ = own_mpirun() && is_capable_terminal(STDOUT_FILENO) ? stdout : stderr;
}

void ProgressLine::show(std::size_t done, const std::string& name) const {
  if (file_ == nullptr) return;
  const std::size_t columns = std::max<std::size_t>(terminal_width(fileno(file_)), 1);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
  // The cursor goes back to the start, so that a note overwrites this line instead of trailing it.
  write("\x1b[K" + progress_text(done, total_, elapsed.count(), name, columns - 1) + "\r");
}

void ProgressLine::clear() const {
  if (file_ != nullptr) write("\r\x1b[K");
}

void ProgressLine::write(const std::string& text) const {
  std::fputs(text.c_str(), file_);
  std::fflush(file_);
}

}  // namespace layerbench
