#pragma once

#include <functional>
#include <thread>

namespace layerbench {

// While this lives, Ctrl-C, SIGTERM and a hang-up run `last_act` at once on a thread of its own, even in the middle
// of a long call, and then end the process by that signal. Only one may live at a time, and it must be made before
// the threads that compute. If `last_act` returns false, the signal is raised only once this has gone.
class InterruptionHandler {
 public:
  explicit InterruptionHandler(std::function<bool()> last_act);
  ~InterruptionHandler();
  InterruptionHandler(const InterruptionHandler&) = delete;
  InterruptionHandler& operator=(const InterruptionHandler&) = delete;

 private:
  std::thread waiter_;
};

}  // namespace layerbench
