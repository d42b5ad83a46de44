#pragma once

#include <string>
#include <vector>

#include "common/base/text.h"

// The tables of a trace and of its replay.
namespace layerbench::replay {

using Values = std::vector<double>;

double total(const Values& values);
std::string whole(double value);

// The total, min, mean, p50, p95 and max.
void append_spread(Strings& row, const Values& values, std::string (*spell)(double));

// The first column stands on the left. Columns with nothing but a title are left out.
std::string table(std::vector<Strings> rows, std::size_t width);

}  // namespace layerbench::replay
