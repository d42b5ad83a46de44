#pragma once

#include "common/program/job.h"
#include "common/program/program.h"

namespace layerbench {

// How a run ends in a terminal: what it found, and a command to try next.
std::string conclusion_of(const Program& program, const Job& job, const Findings& findings);

}  // namespace layerbench
