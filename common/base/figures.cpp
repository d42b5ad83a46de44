#include "common/base/figures.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace layerbench {

std::string rounded(double value) {
  const double size = std::abs(value) / 0.9995;  // 99.97 is shown as 100
  if (!(size >= 1e-6 && size < 1e15)) return fmt::format("{:.3g}", value);
  return fmt::format("{:.{}f}", value, std::max(0, 2 - static_cast<int>(std::floor(std::log10(size)))));
}

std::string significant(double value) {
  if (value == 0) return "0";
  const int magnitude = static_cast<int>(std::floor(std::log10(std::abs(value))));
  if (magnitude < -3 || magnitude > 8) return fmt::format("{:.2e}", value);
  return fmt::format("{:.{}f}", value, std::max(0, 3 - magnitude));
}

std::string duration_text(double seconds) {
  for (const char* unit : {"s", "ms", "us"}) {
    if (seconds >= 0.9995) return fmt::format("{} {}", rounded(seconds), unit);
    seconds *= 1000;
  }
  return rounded(seconds) + " ns";
}

std::string in_millions(double count) {
  return count < 1e9 ? fmt::format("{:.1f} M", count / 1e6) : fmt::format("{:.2f} B", count / 1e9);
}

std::string with_prefix(double count) {
  std::string_view prefixes = " kMGTPE";
  for (; count >= 999.5 && prefixes.size() > 1; prefixes.remove_prefix(1)) count /= 1000;
  return prefixes.front() == ' ' ? fmt::format("{:.0f}", count)
                                 : fmt::format("{} {}", rounded(count), prefixes.front());
}

std::string size_text(Index size) {
  for (const auto& [suffix, unit] : {std::pair('G', kGiB), std::pair('M', kMiB), std::pair('K', kKiB)}) {
    if (size > 0 && size % unit == 0) return fmt::format("{}{}", size / unit, suffix);
  }
  return std::to_string(size);
}

int size_shift(char suffix) {
  const std::size_t place = std::string_view("kKmMgG").find(suffix);
  return place == std::string_view::npos ? 0 : 10 * (static_cast<int>(place) / 2 + 1);
}

std::string bar(double share, std::size_t width) {
  constexpr std::array kEighths{" ", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};
  auto left = share > 0 ? std::max(1L, std::lround(8 * std::min(share, 1.0) * static_cast<double>(width))) : 0;
  std::string text;
  for (std::size_t column = 0; column < width; ++column, left -= 8) text += kEighths.at(std::clamp(left, 0L, 8L));
  return text;
}

}  // namespace layerbench
