#pragma once

#include <functional>
#include <string>
#include <thread>

namespace layerbench {

// While this lives, a fatal signal or a call of exit() on any thread stops that thread, and runs `last_act` on one of
// its own with what happened. If that returns, the process ends as it would have. Only one may live at a time.
class CrashHandler {
 public:
  explicit CrashHandler(std::function<void(const std::string& what)> last_act);
  ~CrashHandler();
  CrashHandler(const CrashHandler&) = delete;
  CrashHandler& operator=(const CrashHandler&) = delete;

 private:
  std::thread waiter_;
};

}  // namespace layerbench
