#include "common/program/flag_values.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/base/errors.h"

namespace layerbench::flag_values {

std::size_t one_of(const std::string& text, const Strings& choices) {
  const auto found = std::find(choices.begin(), choices.end(), lower_case(text));
  if (found == choices.end()) throw UsageError(unknown_word("value", text, choices));
  return found - choices.begin();
}

bool boolean(const std::string& text) {
  return one_of(text, {"false", "true", "no", "yes", "off", "on", "0", "1", "f", "t", "n", "y"}) % 2 == 1;
}

std::uint64_t whole_number(const std::string& text, std::uint64_t least, std::uint64_t most) {
  const auto number = parse_number<std::uint64_t>(text);
  if (!number || *number < least || *number > most) {
    throw UsageError(fmt::format("{} is not a whole number from {} to {}", quote(text), least, most));
  }
  return *number;
}

double seconds(const std::string& text) {
  constexpr double kOneDay = 86'400;
  const auto number = parse_number<double>(text.ends_with('s') ? text.substr(0, text.size() - 1) : text);
  if (!number || !(*number >= 0 && *number <= kOneDay)) {
    throw UsageError(fmt::format("{} is not a time of 0 to {} seconds, such as 0.2 or 0.2s", quote(text), kOneDay));
  }
  return *number;
}

void context(const std::string& text, std::map<std::string, std::string>& entries) {
  if (text.empty()) return;
  for (const std::string_view entry : split(text, ',')) {
    const std::size_t equals = entry.find('=');
    const std::string key(trim(entry.substr(0, equals)));
    if (equals == std::string_view::npos || key.empty()) {
      throw UsageError(quote(entry) + " is not of the form key=value");
    }
    entries[key] = entry.substr(equals + 1);
  }
}

}  // namespace layerbench::flag_values
