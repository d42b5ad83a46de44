#include "common/cases/filter.h"

#include <fmt/core.h>

#include <set>

#include "common/base/regular_expression.h"

namespace layerbench {
namespace {

using LetterCase = RegularExpression::LetterCase;

std::vector<Case> matching(const std::vector<Case>& cases, const std::string& filter, LetterCase letter_case) {
  const bool inverted = filter.starts_with('-');
  try {
    const RegularExpression expression(filter.substr(inverted ? 1 : 0), letter_case);
    std::vector<Case> selected;
    for (const Case& candidate : cases) {
      if (expression.is_in(candidate.name().append(kManualTime)) != inverted) selected.push_back(candidate);
    }
    return selected;
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("the filter {}", error.what()));
  }
}

// Families and named values, with the words that they are made of.
Strings words_in_names(const std::vector<Case>& cases) {
  std::set<std::string> words;
  for (const Case& known : cases) {
    words.insert(known.family().name);
    for (const Key& key : known.family().keys) {
      const std::string& value = known.text(key.name);
      if (key.kind != Key::Kind::choice || value == key.unnamed_value) continue;
      words.insert(value);
      words.emplace(split(value, '_').front());
    }
  }
  return {words.begin(), words.end()};
}

}  // namespace

std::vector<Case> filter_cases(const std::vector<Case>& cases, const std::string& filter) {
  if (filter.empty() || filter == "all") return cases;
  for (const LetterCase letter_case : {LetterCase::matters, LetterCase::ignored}) {
    if (std::vector<Case> selected = matching(cases, filter, letter_case); !selected.empty()) return selected;
  }
  Strings families;
  for (const Case& known : cases) append_once(families, known.family().name);
  const std::string hint = filter.ends_with('$')
                               ? fmt::format("names end in {}", kManualTime)
                               : hint_for(filter, words_in_names(cases), "their families are " + join(families, " "));
  throw UsageError(
      fmt::format("the filter {} matches none of the {} cases (--describe lists them, --case adds others); {}",
                  quote(filter), cases.size(), hint));
}

}  // namespace layerbench
