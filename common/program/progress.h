#pragma once

#include <chrono>
#include <cstdio>
#include <string>

namespace layerbench {

// "[3/40] about 25 s left: <name>", cut to `width`. The estimate takes the runs to come to be like those done.
std::string progress_text(std::size_t done, std::size_t total, double elapsed_seconds, const std::string& name,
                          std::size_t width);

// One line on standard error that is rewritten in place, if that is a terminal.
class ProgressLine {
 public:
  ProgressLine(std::size_t total, bool wanted);

  void show(std::size_t done, const std::string& name) const;
  void clear() const;

 private:
  void write(const std::string& text) const;

  std::size_t total_;
  std::FILE* file_ = nullptr;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace layerbench
