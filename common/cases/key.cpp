#include "common/cases/key.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/base/dtype.h"
#include "common/base/figures.h"

namespace layerbench {
namespace {

[[noreturn]] void refuse(const Key& key, std::string_view text, std::string_view problem) {
  throw UsageError(fmt::format("{} {} {}", key.name, quote(text), problem));
}

Index parse_size(const Key& key, std::string_view text) {
  std::string_view digits = trim(text);
  const int shift = digits.empty() ? 0 : size_shift(digits.back());
  if (shift > 0) digits.remove_suffix(1);
  const bool negative = digits.starts_with('-');
  if (negative) digits.remove_prefix(1);
  if (digits.empty() || digits.find_first_not_of("0123456789") != std::string_view::npos) {
    refuse(key, text, "is not a whole number, such as 4096 or 4K, or a range, such as 1K..4K+512 or 256..8Kx2");
  }
  const std::optional<Index> number = parse_number<Index>(digits);
  if (negative || (number && *number < key.min_size)) {
    refuse(key, text, fmt::format("must be at least {}", key.min_size));
  }
  if (!number || *number > key.max_size >> shift) {
    refuse(key, text, fmt::format("is too large: the limit is {}", key.max_size));
  }
  return *number << shift;
}

void append_range(const Key& key, std::string_view text, std::size_t dots, Strings& values) {
  const std::string_view rest = text.substr(dots + 2);
  const std::size_t mark = rest.find_first_of("+xX");
  if (mark == std::string_view::npos) refuse(key, text, "needs a step: +64 adds and x2 multiplies");
  const Index first = parse_size(key, text.substr(0, dots));
  const Index last = parse_size(key, rest.substr(0, mark));
  const Index step = parse_size(size_key("the step of " + key.name), rest.substr(mark + 1));
  const bool adds = rest[mark] == '+';
  if (last < first) refuse(key, text, "ends before it starts");
  if (!adds && step == 1) refuse(key, text, "needs a factor of at least 2");
  if (!adds && first == 0) refuse(key, text, "can't be multiplied up from 0");
  if (adds && std::ssize(values) + (last - first) / step >= kMaxCases) {
    refuse(key, text,
           fmt::format("has {} values; a run is limited to {} cases", std::ssize(values) + (last - first) / step + 1,
                       kMaxCases));
  }
  for (Index value = first;; value = adds ? value + step : value * step) {
    values.push_back(std::to_string(value));
    if (value > (adds ? last - step : last / step)) return;
  }
}

std::string parse_probability(const Key& key, std::string_view text) {
  if (text.find("..") != std::string_view::npos) refuse(key, text, "takes a list, but no range");
  const std::optional<double> number = parse_number<double>(text);
  if (!number || !(*number >= 0 && *number < 1)) refuse(key, text, "is not a probability of at least 0 and below 1");
  return fmt::format("{}", *number + 0.0);  // adding 0 turns -0 into 0
}

std::string parse_choice(const Key& key, std::string_view text) {
  if (key.spell) return key.spell(text);
  for (const std::string& choice : key.choices) {
    if (same_ignoring_case(text, choice)) return choice;
  }
  for (const auto& [alias, choice] : key.aliases) {
    if (same_ignoring_case(text, alias)) return choice;
  }
  if (text.find('@') != std::string_view::npos) {
    refuse(key, text,
           fmt::format("stands for a file, and no --{} names one with this name and hash; known: {}", key.name,
                       join(key.choices, ", ")));
  }
  throw UsageError(unknown_word(key.name, text, key.choices));
}

}  // namespace

Key Key::at_most(Index limit) && {
  max_size = limit;
  return std::move(*this);
}

Key Key::or_default(const std::string& value) && { return std::move(*this).or_default(value, value); }

Key Key::or_default(const std::string& on_cpu, const std::string& on_cuda) && {
  if_absent = IfAbsent::use_default;
  default_text = on_cpu == on_cuda ? on_cpu : fmt::format("{} on CUDA, {} on the CPU", on_cuda, on_cpu);
  default_for = [=](const Launch& launch) { return launch.backend == Backend::cuda ? on_cuda : on_cpu; };
  return std::move(*this);
}

Key Key::as_option(const std::string& default_value) && {
  unnamed_value = default_value;
  return std::move(*this).or_default(default_value);
}

Key Key::or_same_as(const std::string& other) && {
  follows = default_text = other;
  return std::move(*this).optional();
}

Key Key::or_all() && {
  if_absent = IfAbsent::run_all;
  return std::move(*this);
}

Key Key::optional() && {
  if_absent = IfAbsent::leave_out;
  return std::move(*this);
}

Strings Key::parse(std::string_view text) const {
  Strings values;
  for (const std::string_view untrimmed : split(text, ',')) {
    const std::string_view item = trim(untrimmed);
    if (item.empty()) refuse(*this, text, "lacks a value");
    if (kind == Kind::choice) {
      values.push_back(parse_choice(*this, item));
    } else if (kind == Kind::probability) {
      values.push_back(parse_probability(*this, item));
    } else if (const std::size_t dots = item.find(".."); dots != std::string_view::npos) {
      append_range(*this, item, dots, values);
    } else if (item.size() == 3 && item.front() == '0' && !values.empty()) {
      refuse(*this, text, "looks like a number with a thousands separator, but a comma makes a list");
    } else {
      values.push_back(std::to_string(parse_size(*this, item)));
    }
  }
  return values;
}

Key size_key(std::string name, std::string meaning) {
  return {.name = std::move(name), .kind = Key::Kind::size, .meaning = std::move(meaning)};
}

Key probability_key(std::string name, std::string meaning) {
  return {.name = std::move(name), .kind = Key::Kind::probability, .meaning = std::move(meaning)};
}

Key choice_key(std::string name, Strings choices, std::string meaning) {
  return {
      .name = std::move(name), .kind = Key::Kind::choice, .choices = std::move(choices), .meaning = std::move(meaning)};
}

Key dtype_key() {
  Key key = choice_key("dtype", {}, "The element type; sums are in fp32, and only GEMMs on CUDA have tf32 and fp8")
                .or_default("fp32", "bf16");
  for (const DType dtype : {DType::fp32, DType::tf32, DType::fp16, DType::bf16, DType::fp8_e4m3}) {
    key.choices.emplace_back(name_of(dtype));
  }
  key.aliases = {{"float", "fp32"},    {"float32", "fp32"}, {"half", "fp16"},     {"float16", "fp16"},
                 {"bfloat16", "bf16"}, {"fp8", "fp8_e4m3"}, {"e4m3", "fp8_e4m3"}, {"float8_e4m3fn", "fp8_e4m3"}};
  return key;
}

}  // namespace layerbench
