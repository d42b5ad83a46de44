#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/index.h"
#include "common/base/text.h"
#include "common/comm/launch.h"

namespace layerbench {

inline constexpr Index kMaxCases = 100'000;

// One `key:value` of a family's case names.
struct Key {
  enum class Kind { size, probability, choice };
  enum class IfAbsent { refuse, use_default, run_all, leave_out };

  std::string name;
  Kind kind;
  Strings choices;
  std::vector<std::pair<std::string, std::string>> aliases;  // other tools' spellings, and the choice each means
  std::function<std::string(std::string_view)> spell;        // reads a choice where there are more than can be listed
  Index min_size = 1;
  Index max_size = kMaxCount;
  IfAbsent if_absent = IfAbsent::refuse;
  std::function<std::string(const Launch&)> default_for;
  std::string meaning;  // these two are for --help=FAMILY
  std::string default_text;
  std::string unnamed_value;  // an option's default, which names leave out
  std::string follows;        // or the key whose value is that default; the family's `simplify` fills it in

  Key at_most(Index limit) &&;
  Key or_default(const std::string& value) &&;
  Key or_default(const std::string& on_cpu, const std::string& on_cuda) &&;
  Key as_option(const std::string& default_value) &&;
  Key or_same_as(const std::string& other) &&;
  Key or_all() &&;
  Key optional() &&;

  // A value, a list or a range, each value spelled the way names spell it.
  Strings parse(std::string_view text) const;
};

Key size_key(std::string name, std::string meaning = "");
Key probability_key(std::string name, std::string meaning = "");
Key choice_key(std::string name, Strings choices, std::string meaning = "");
Key dtype_key();

}  // namespace layerbench
