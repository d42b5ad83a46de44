#pragma once

#include <algorithm>
#include <array>
#include <chrono>

namespace layerbench {

// When a growing file is saved again: after every row, so that a crash loses nothing, until saving has become slow.
// Then it gets a twentieth of the time.
class SavePacing {
 public:
  using Clock = std::chrono::steady_clock;

  bool is_due(Clock::time_point now) const { return now >= next_; }

  void saved(Clock::time_point began, Clock::duration took) {
    recent_.at(saves_++ % recent_.size()) = took;
    // The quickest, since one stall of the disk says nothing about the next save.
    const Clock::duration cost = *std::min_element(recent_.begin(), recent_.end());
    if (cost > kSlow) next_ = began + took + 19 * cost;
  }

  void give_up() { next_ = Clock::time_point::max(); }

 private:
  static constexpr std::chrono::milliseconds kSlow{50};

  std::array<Clock::duration, 3> recent_{};
  std::size_t saves_ = 0;
  Clock::time_point next_;
};

}  // namespace layerbench
