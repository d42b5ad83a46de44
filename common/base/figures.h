#pragma once

#include <string>

#include "common/base/index.h"

// Numbers for people to read.
namespace layerbench {

// Three significant digits, or all before the point: "0.00123", "12.3", "12346".
std::string rounded(double value);

// Four significant digits, without an exponent while that fits a column.
std::string significant(double value);

// "210 us", "1.23 ms"
std::string duration_text(double seconds);

// "8.03 B", "124.4 M"
std::string in_millions(double count);

// In powers of 1000: "2.15 G"
std::string with_prefix(double count);

// As a pattern can spell it: "4K", "1M", "1000".
std::string size_text(Index size);

// The power of two that a size's last letter stands for, or 0.
int size_shift(char suffix);

// A share of `width` columns, filled from the left and padded to that width.
std::string bar(double share, std::size_t width);

}  // namespace layerbench
