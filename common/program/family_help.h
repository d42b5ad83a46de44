#pragma once

#include "common/program/program.h"

// What a user can ask about families and their keys.
namespace layerbench {

// For --families.
std::string family_list(const Program& program);

// For --help=FAMILY. Throws UsageError if there is none of that name.
std::string family_help(const Program& program, std::string_view name);

// The ways to go on with the start of a pattern: a family, a key, or one of a key's values.
Strings pattern_completions(const Families& families, const std::string& start);

}  // namespace layerbench
