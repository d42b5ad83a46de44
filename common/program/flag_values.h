#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "common/base/text.h"

// The values of flags. Each function throws UsageError for a bad one.
namespace layerbench::flag_values {

std::size_t one_of(const std::string& text, const Strings& choices);
bool boolean(const std::string& text);
std::uint64_t whole_number(const std::string& text, std::uint64_t least, std::uint64_t most);

// "0.2" or "0.2s".
double seconds(const std::string& text);

// "key=value,key=value".
void context(const std::string& text, std::map<std::string, std::string>& entries);

}  // namespace layerbench::flag_values
