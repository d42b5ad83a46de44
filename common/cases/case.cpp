#include "common/cases/case.h"

#include <algorithm>
#include <stdexcept>

namespace layerbench {

std::vector<Key> with_run_options(std::vector<Key> keys, const std::string& default_cache) {
  keys.push_back(
      choice_key("cache", {"cold", "warm"}, "Whether a call finds its data in the caches").as_option(default_cache));
  keys.push_back(choice_key("launch", {"stream", "graph"}, "Plain launches, or a CUDA graph").as_option("stream"));
  return keys;
}

std::string Case::name() const {
  std::string name = family_->name;
  for (const auto& [key, value] : named_keys()) name.append("/").append(key).append(":").append(value);
  return name;
}

std::vector<std::pair<std::string, std::string>> Case::named_keys() const {
  std::vector<std::pair<std::string, std::string>> named;
  for (std::size_t i = 0; i < values_.size(); ++i) {
    const Key& key = family_->keys[i];
    const std::string& unnamed = key.follows.empty() ? key.unnamed_value : text(key.follows);
    if (values_[i] != unnamed) named.emplace_back(key.name, values_[i]);
  }
  return named;
}

bool Case::has(std::string_view key) const {
  return std::any_of(family_->keys.begin(), family_->keys.end(), [&](const Key& known) { return known.name == key; });
}

Case Case::own() const {
  Case ours = *this;
  if (has("impl")) ours.set("impl", std::string(kOwn));
  return ours;
}

Index Case::size(std::string_view key) const { return parse_number<Index>(text(key)).value(); }

double Case::number(std::string_view key) const { return parse_number<double>(text(key)).value(); }

std::size_t Case::position(std::string_view key) const {
  for (std::size_t i = 0; i < family_->keys.size(); ++i) {
    if (family_->keys[i].name == key) return i;
  }
  throw std::logic_error(family_->name + " has no key " + std::string(key));
}

std::size_t Case::choice_index(std::string_view key) const {
  const Strings& choices = family_->keys[position(key)].choices;
  return std::find(choices.begin(), choices.end(), text(key)) - choices.begin();
}

}  // namespace layerbench
