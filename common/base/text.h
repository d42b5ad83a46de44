#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace layerbench {

using Strings = std::vector<std::string>;

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);
bool same_ignoring_case(std::string_view left, std::string_view right);
std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(const Strings& parts, std::string_view separator);
void append_once(Strings& texts, const std::string& text);

// The whole text as a number, or nothing.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return number;
}

// Users' text on one line, with control characters and invalid UTF-8 spelled out so that a terminal shows them instead
// of obeying.
std::string printable(std::string_view text);

// The same in quotes, and cut short if it is long: for messages.
std::string quote(std::string_view text);

// A word as a POSIX shell needs it.
std::string shell_word(std::string_view word);

// The candidate that the fewest typing slips turn into `word`.
std::string nearest(std::string_view word, const Strings& candidates);

// "did you mean 'nearest'?" for a near miss. Otherwise the given text, or without one the list of candidates.
std::string hint_for(std::string_view word, const Strings& candidates, std::string_view otherwise = "");

// "unknown <what> 'word'; <hint>"
std::string unknown_word(std::string_view what, std::string_view word, const Strings& candidates,
                         std::string_view otherwise = "");

// "1 case", "2 cases"
std::string counted(std::size_t count, std::string_view noun);

// "1.50 GiB"
std::string in_binary_units(double bytes);

}  // namespace layerbench
