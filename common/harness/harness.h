#pragma once

#include <cstdint>

#include "common/comm/groups.h"
#include "common/comm/placement.h"
#include "common/harness/sampler.h"
#include "common/harness/turns.h"

namespace layerbench {

// What all cases of a run are measured with.
struct Harness {
  Device& device;
  Lockstep& ranks;
  const Placement& placement;
  Groups& groups;
  SamplingPolicy policy;
  std::uint64_t seed = 0;
  bool profile = false;
  Turns* turns = nullptr;      // with the other side of an `ab` round
  bool renews_inputs = false;  // no timed call sees values that an earlier one has seen
  double peak_tflops = 0;      // the device's, if the user has given it
};

// All ranks call one of these before they allocate, each with its own need. The second throws Skip.
bool all_have_memory(const Harness& harness, double bytes);
void require_memory(const Harness& harness, double bytes);

}  // namespace layerbench
