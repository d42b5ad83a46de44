#include "common/harness/mismatches.h"

#include <fmt/core.h>

#include <cmath>

namespace layerbench {
namespace {

constexpr Index kLongestPeriod = 64;

// Rounding to bf16 a few times stays below this, and a mistake in the formula seldom does.
constexpr double kRoundingErrorsEnd = 0x1p-5;

std::string stretch(const char* noun, Index first, Index last, Index size) {
  if (first == last) return last == size - 1 ? fmt::format("the last {}", noun) : fmt::format("{} {}", noun, first);
  if (first > 0 && last < size - 1) return fmt::format("{}s {} to {}", noun, first, last);
  return fmt::format("the {} {}s ({} to {})", first == 0 ? "first" : "last", noun, first, last);
}

}  // namespace

void Mismatches::add(Index row, Index col, bool is_wrong) {
  ++compared_;
  wrong_ += is_wrong ? 1 : 0;
  for (State* state : {&rows_.states[row], &cols_.states[col]})
    *state = std::max(*state, is_wrong ? State::wrong : State::right);
}

std::string Mismatches::Axis::pattern() const {
  std::vector<Index> wrong;
  std::vector<Index> right;
  for (Index i = 0; i < size; ++i) {
    if (states[i] != State::unseen) (states[i] == State::wrong ? wrong : right).push_back(i);
  }
  if (right.empty()) return fmt::format("every {}", noun);
  const Index first = wrong.front();
  const Index last = wrong.back();
  if (std::ranges::none_of(right, [&](Index i) { return i > first && i < last; }))
    return stretch(noun, first, last, size);
  for (Index period = 2; period <= kLongestPeriod && std::ssize(wrong) > 2; ++period) {
    const auto in_step = [&](Index i) { return (i - first) % period == 0; };
    if (std::ranges::all_of(wrong, in_step) && std::ranges::none_of(right, in_step)) {
      return period == 2 ? fmt::format("every second {} from {}", noun, first)
                         : fmt::format("one {} in {} from {}", noun, period, first);
    }
  }
  return fmt::format("{} of {} {}s", wrong.size(), wrong.size() + right.size(), noun);
}

std::string Mismatches::text() const {
  std::string text = fmt::format("{}. {} of {} {}, in {} and {}", join(named_, "; "), wrong_, compared_,
                                 has_values_ ? "compared values are wrong" : "elements are like that", rows_.pattern(),
                                 cols_.pattern());
  if (!has_values_) text += ". The others were not compared";
  if (worst_ > 0 && worst_ < kRoundingErrorsEnd) {
    text += fmt::format(
        ". The errors are at most 2^{:.0f} of the values, as from a narrower type, another formula, or "
        "further roundings, which `roundings` can declare",
        std::ceil(std::log2(worst_)));
  }
  return text;
}

}  // namespace layerbench
