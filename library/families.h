#pragma once

#include "common/program/program.h"

namespace layerbench {

// Those that a project has registered through layerbench/family.h. Throws UsageError.
void add_registered_families(Program& program);

}  // namespace layerbench
