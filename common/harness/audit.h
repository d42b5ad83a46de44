#pragma once

#include <chrono>

#include "common/harness/checker.h"
#include "common/harness/implementation.h"
#include "common/harness/timer.h"

namespace layerbench {

// The checks of a kernel that is not ours, and that may be wrong in ways which make it fast. Each throws WrongResult.
class Audit {
 public:
  Audit(const Harness& harness, Buffers& buffers, Timer& timer, const Binding& binding)
      : harness_(harness), buffers_(buffers), timer_(timer), binding_(binding) {}

  // Makes calls of its own, which show work outside the timed interval, and checks their results and inputs.
  void probe();

  // The source with a look at a few elements after some of its samples.
  SampleSource with_spot_checks(SampleSource source);

  // What the last timed sample has left, and then another probe.
  void check_after_timing();

 private:
  using Clock = std::chrono::steady_clock;

  void check(int set, Index most_per_side = kMaxCount);
  void require_no_late_writes();
  int any_used_set();

  const Harness& harness_;
  Buffers& buffers_;
  Timer& timer_;
  const Binding& binding_;
  std::uint64_t draws_ = 0;
  Clock::time_point next_spot_check_;
};

}  // namespace layerbench
