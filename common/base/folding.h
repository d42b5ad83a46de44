#pragma once

#include "common/base/text.h"

// Text that has to fit a width. A width of 0 is no limit.
namespace layerbench {

inline constexpr std::size_t kNarrowTerminal = 80;

// The columns that a terminal gives it. Colour codes take none.
std::size_t width_of(std::string_view text);

// The pieces of a line. It is broken at a space, else after a slash or a comma, else anywhere.
Strings pieces_of(std::string_view line, std::size_t width);

// Each line that is too long goes on below its own indentation or bullet, and so much further in.
std::string folded(std::string_view text, std::size_t width, std::size_t further = 0);

// A shell command with backslashes where it is broken, so that it can still be pasted.
std::string folded_command(const Strings& words, std::size_t width, std::string_view indent);

}  // namespace layerbench
