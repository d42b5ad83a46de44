#pragma once

#include <string>

#include "common/program/job.h"

namespace layerbench {

// The text of --describe or --benchmark_list_tests.
std::string describe_cases(const Job& job);

}  // namespace layerbench
