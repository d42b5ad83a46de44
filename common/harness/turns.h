#pragma once

#include <chrono>
#include <functional>

namespace layerbench {

// Two processes that share the CPU in turns of a few milliseconds, so that a disturbance falls on both alike. Only one
// of them runs at a time. When either ends, the other goes on alone, and nothing here waits any more.
class Turns {
 public:
  using Clock = std::chrono::steady_clock;

  // `socket` leads to the other process, which starts when this one first waits, unless it has started first.
  // `while_waiting` is called several times a second.
  Turns(int socket, std::function<void()> while_waiting);

  // Passes the turn until the other has come to as many meetings, so that both sample a case at the same time.
  void meet();

  // Before each sample. Returns whether the other has run since the last one, and so has had the caches.
  bool resumes();

  // Waits until the other has ended.
  void give_way();

  // A clock that stands still during the other's turns.
  Clock::time_point own_time() const { return Clock::now() - waited_; }

 private:
  void pass();
  bool receive(int flags);
  void await_turn(Clock::time_point since);

  int socket_;
  std::function<void()> while_waiting_;
  bool is_alone_ = false;
  bool has_waited_ = false;  // since the last sample
  int meetings_ = 0;
  int others_meetings_ = 0;
  int samples_ = 0;  // in this turn
  Clock::time_point turn_began_;
  Clock::duration waited_{};
};

}  // namespace layerbench
