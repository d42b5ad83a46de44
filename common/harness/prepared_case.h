#pragma once

#include <string>

#include "common/cases/case.h"
#include "common/harness/runner.h"
#include "common/harness/workload.h"

namespace layerbench {

// A case that is on the device and has passed its check: nothing else can be timed. All ranks use it together,
// within an attempt.
class PreparedCase {
 public:
  // Throws Skip if the case can't run here, and WrongResult if it runs wrongly.
  PreparedCase(const Case& spec, const Harness& harness);
  PreparedCase(const PreparedCase&) = delete;
  PreparedCase& operator=(const PreparedCase&) = delete;

  const Workload& workload() const { return workload_; }

  Measurement measure() { return measure_together({this}).front(); }

  // In shuffled alternation, with a budget for each. `on_turn` hears whose code runs next.
  static std::vector<Measurement> measure_together(
      const std::vector<PreparedCase*>& cases, const std::function<void(std::size_t)>& on_turn = [](std::size_t) {});

 private:
  Measurement conclude(std::vector<Series> series);

  const Harness& harness_;
  std::string name_;
  Workload workload_;
  std::unique_ptr<Runner> runner_;
};

}  // namespace layerbench
