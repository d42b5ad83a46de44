#pragma once

#include "common/program/job.h"
#include "common/program/program.h"

namespace layerbench {

// Fills in the job's subjects, and the cases that its flags ask for, all valid. Throws UsageError.
void select_cases(const Program& program, Job& job);

}  // namespace layerbench
