#pragma once

#include <vector>

#include "report/runs/run.h"

namespace layerbench::report {

// By `revision_date`, then `date`, then path. A run without a `revision_date` stands at its `date`, and one
// without either comes first. Dates that can't be read count as absent, and get a note on standard error.
std::vector<const Run*> in_order_of_history(const std::vector<Run>& runs);

}  // namespace layerbench::report
