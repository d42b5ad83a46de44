#pragma once

#include <optional>

#include "common/harness/ceilings.h"
#include "common/harness/runner.h"
#include "common/results/row.h"

namespace layerbench {

// A measurement's times and counters.
Row measured_row(const Measurement& measurement, const Workload& workload, std::optional<Roofline> roofline);

// How many times faster a candidate is than the case that it was measured in alternation with.
double speedup_of(const Measurement& candidate, const Measurement& baseline);

}  // namespace layerbench
