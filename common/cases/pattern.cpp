#include "common/cases/pattern.h"

#include <algorithm>

#include <fmt/core.h>

#include "common/cases/mesh.h"

namespace layerbench {
namespace {

template <class Named>
std::size_t find_named(const std::vector<Named>& items, std::string_view name, std::string_view what) {
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (same_ignoring_case(items[i].name, name)) return i;
  }
  Strings names;
  for (const Named& item : items) names.push_back(item.name);
  throw UsageError(unknown_word(what, name, names));
}

// The last part of a name pasted from a result file.
bool is_row_suffix(std::string_view part) {
  for (const char* aggregate : {"", "_mean", "_median", "_stddev", "_cv"}) {
    if (same_ignoring_case(part, std::string(kManualTime.substr(1)) + aggregate)) return true;
  }
  return false;
}

}  // namespace

const Family& find_family(const Families& families, std::string_view name) {
  return families[find_named(families, trim(name), "family")];
}

Pattern::Pattern(std::string_view text, const Families& families, Launch launch) : launch_(std::move(launch)) {
  const std::vector<std::string_view> parts = split(text, '/');
  family_ = &find_family(families, parts.front());
  values_.resize(family_->keys.size());
  for (std::size_t i = 1; i < parts.size(); ++i) {
    const std::string_view part = trim(parts[i]);
    if (!part.empty() && !is_row_suffix(part)) read_key(part);
  }
  // A row's name is whole: an option that it lacks was at its default, also one that follows from the launch.
  for (std::size_t i = 0; is_row_suffix(trim(parts.back())) && i < values_.size(); ++i) {
    const std::string& unnamed = family_->keys[i].unnamed_value;
    if (values_[i].empty() && !unnamed.empty()) values_[i] = {unnamed};
  }
  fill_in_absent_keys();
}

void Pattern::read_key(std::string_view key_and_values) {
  const std::size_t colon = key_and_values.find(':');
  if (colon == std::string_view::npos) throw UsageError(quote(key_and_values) + " is not of the form key:value");
  const std::size_t position = find_named(family_->keys, trim(key_and_values.substr(0, colon)), family_->name + " key");
  const Key& key = family_->keys[position];
  if (!values_[position].empty()) throw UsageError(key.name + " is given twice; a list is written a,b");
  const std::string_view text = trim(key_and_values.substr(colon + 1));
  if (!text.starts_with('=')) {
    values_[position] = key.parse(text);
    return;
  }
  for (const std::string_view item : split(text.substr(1), ',')) {
    ties_[position].push_back(read_tie(key, item));
    values_[position].emplace_back(item);
  }
}

Pattern::Tie Pattern::read_tie(const Key& key, std::string_view text) const {
  std::vector<std::string_view> terms = split(text, '*');
  const auto is_number = [](std::string_view term) { return trim(term).find_first_of("0123456789") == 0; };
  if (is_number(terms.back())) std::ranges::reverse(terms);
  if (terms.size() > 2 || is_number(terms.back()) || trim(terms.back()).empty()) {
    throw UsageError(fmt::format("after {0}:= each value must name a key, as in {0}:=m,4*m, and {1} doesn't", key.name,
                                 quote(text)));
  }
  const std::size_t source = find_named(family_->keys, trim(terms.back()), family_->name + " key");
  for (const Key* each : {&key, &family_->keys[source]}) {
    if (each->kind != Key::Kind::size)
      throw UsageError(fmt::format("only sizes can be tied, and {} is none", each->name));
  }
  const Strings factors = terms.size() == 1 ? Strings{"1"} : size_key("the factor of " + key.name).parse(terms.front());
  if (factors.size() > 1) throw UsageError(fmt::format("the factor of {} takes no range", key.name));
  return {parse_number<Index>(factors.front()).value(), source};
}

std::string Pattern::value_of(std::size_t position, const std::vector<std::size_t>& digits, std::size_t depth) const {
  if (!ties_.contains(position)) return values_[position][digits[position]];
  const Key& key = family_->keys[position];
  if (depth > ties_.size()) throw UsageError(key.name + " follows itself; give one of the tied keys a value");
  const auto [factor, source] = ties_.at(position)[digits[position]];
  const std::optional<Index> followed = parse_number<Index>(value_of(source, digits, depth + 1));
  if (!followed)
    throw UsageError(
        fmt::format("{} follows {}, which needs a value in the pattern", key.name, family_->keys[source].name));
  return key.parse(std::to_string(product({factor, *followed}))).front();
}

void Pattern::fill_in_absent_keys() {
  Strings missing;
  for (std::size_t i = 0; i < values_.size(); ++i) {
    const Key& key = family_->keys[i];
    if (!values_[i].empty()) continue;
    switch (key.if_absent) {
      case Key::IfAbsent::refuse: missing.push_back(key.name); break;
      case Key::IfAbsent::use_default: values_[i] = key.parse(key.default_for(launch_)); break;
      case Key::IfAbsent::run_all:
        values_[i] = key.choices;
        runs_all_unasked_ = true;
        break;
      case Key::IfAbsent::leave_out: values_[i] = {""}; break;
    }
  }
  if (!missing.empty()) throw UsageError(fmt::format("{} needs a value for {}", family_->name, join(missing, ", ")));
}

double Pattern::count() const {
  double count = 1;
  for (const Strings& values : values_) count *= static_cast<double>(values.size());
  return count;
}

std::vector<Case> Pattern::cases() const {
  std::vector<Case> cases;
  const auto total = static_cast<std::size_t>(count());
  for (std::size_t number = 0; number < total; ++number) {
    std::vector<std::size_t> digits(values_.size());
    std::size_t rest = number;
    for (std::size_t i = values_.size(); i-- > 0; rest /= values_[i].size()) digits[i] = rest % values_[i].size();
    Strings chosen;
    for (std::size_t i = 0; i < values_.size(); ++i) chosen.push_back(value_of(i, digits));
    Case& made = cases.emplace_back(*family_, std::move(chosen));
    if (family_->simplify) family_->simplify(made);
    follow_launch(made, launch_);
    if (runs_all_unasked_ && family_->has_work && !family_->has_work(made)) cases.pop_back();
  }
  return cases;
}

}  // namespace layerbench
