#pragma once

#include "report/compare/comparison.h"

namespace layerbench::report {

// For the next round: cases whose verdict it may change. None once all are settled.
Strings next_cases(const Sides& sides, const NameFilter& filter, double threshold);

}  // namespace layerbench::report
