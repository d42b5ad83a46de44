#pragma once

#include "common/harness/workload.h"

namespace layerbench::ops {

// The table's row for each id. With a group, each rank has the next shard of the table, and zeros for the others' ids.
Tensor lookup(Workload& w, const Tensor& ids, const Tensor& table, const std::optional<GroupShape>& group = {});

}  // namespace layerbench::ops
