#include "common/base/text.h"

#include <fmt/core.h>
#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "common/base/edit_distance.h"

namespace layerbench {
namespace {

constexpr std::size_t kLongestQuote = 160;
constexpr std::size_t kMostHalfSlips = 6;

// Also those that break a line or turn the direction of the text round.
bool is_control(unsigned code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

std::string_view stem_of(std::string_view word) {
  return word.substr(std::min(word.find_first_not_of('-'), word.size()));
}

// Part of a name, such as "filter" for "benchmark_filter", is as near as a slip and a half.
std::size_t half_slips(std::string_view word, std::string_view candidate) {
  const std::string typed = lower_case(word.substr(0, kLongestQuote));
  const std::string lower = lower_case(candidate);
  const bool is_part = stem_of(typed).size() > 2 && lower.find(stem_of(typed)) != std::string::npos;
  return std::min(2 * edit_distance(typed, lower), is_part ? 3 : std::size_t{kLongestQuote});
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

bool same_ignoring_case(std::string_view left, std::string_view right) {
  return left.size() == right.size() && lower_case(left) == lower_case(right);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

std::string join(const Strings& parts, std::string_view separator) {
  std::string joined;
  for (const std::string& part : parts) joined.append(&part == parts.data() ? "" : separator).append(part);
  return joined;
}

void append_once(Strings& texts, const std::string& text) {
  if (std::find(texts.begin(), texts.end(), text) == texts.end()) texts.push_back(text);
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    rapidjson::MemoryStream stream(text.data(), text.size());
    unsigned code = 0;
    const bool is_character = rapidjson::UTF8<>::Decode(stream, &code);
    const std::string_view bytes = text.substr(0, is_character ? stream.Tell() : 1);
    text.remove_prefix(bytes.size());
    if (is_character && !is_control(code)) {
      shown += bytes;
    } else if (bytes.size() > 1) {
      shown += fmt::format("\\u{:04x}", code);
    } else {
      shown += bytes == "\n" ? "\\n" : fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes[0]));
    }
  }
  return shown;
}

std::string quote(std::string_view text) {
  return fmt::format("'{}{}'", printable(text.substr(0, kLongestQuote)), text.size() > kLongestQuote ? "..." : "");
}

std::string shell_word(std::string_view word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-+=:,./@%").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), is_plain)) return std::string(word);
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + "'";
}

std::string nearest(std::string_view word, const Strings& candidates) {
  const auto best = std::ranges::min_element(candidates, {}, [&](const auto& one) { return half_slips(word, one); });
  return best == candidates.end() ? "" : *best;
}

std::string hint_for(std::string_view word, const Strings& candidates, std::string_view otherwise) {
  const std::string best = nearest(word, candidates);
  // A slip for every three letters.
  if (!best.empty() && 3 * half_slips(word, best) <= 2 * std::max(stem_of(word).size(), stem_of(best).size()) &&
      half_slips(word, best) <= kMostHalfSlips) {
    return fmt::format("did you mean '{}'?", best);
  }
  return otherwise.empty() ? "valid: " + join(candidates, " ") : std::string(otherwise);
}

std::string unknown_word(std::string_view what, std::string_view word, const Strings& candidates,
                         std::string_view otherwise) {
  return fmt::format("unknown {} {}; {}", what, quote(word), hint_for(word, candidates, otherwise));
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string in_binary_units(double bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  std::size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 2, kUnits.at(unit));
}

}  // namespace layerbench
