#include "common/program/sections.h"

#include <algorithm>

#include "common/base/figures.h"

namespace layerbench {
namespace {

using CaseList = std::vector<const Case*>;

// So many rows are worth a heading of their own: a model's parts, or one sweep of several.
constexpr std::size_t kRowsForAHeading = 5;

std::string in_units(const std::string& value) {
  const std::optional<Index> size = parse_number<Index>(value);
  return size ? size_text(*size) : value;
}

// What the cases that have been added make of a key.
struct KeyUse {
  bool differs = false;
  bool in_units = true;
  std::size_t digits = 1;
  std::size_t letters = 1;

  void add(const Key& key, const std::string& value, const std::string& first) {
    const std::string short_form = layerbench::in_units(value);
    differs = differs || value != first;
    in_units = in_units && key.kind == Key::Kind::size && (short_form != value || value.size() < 4);
    digits = std::max(digits, value.size());
    letters = std::max(letters, short_form.size());
  }

  std::size_t width(const Key& key) const { return std::max(key.name.size(), in_units ? letters : digits); }
};

template <class Same>
std::vector<CaseList> runs_of(const CaseList& cases, Same same) {
  std::vector<CaseList> runs;
  for (const Case* spec : cases) {
    if (runs.empty() || !same(*runs.back().back(), *spec)) runs.emplace_back();
    runs.back().push_back(spec);
  }
  return runs;
}

std::vector<CaseList> split_by_first_key(const CaseList& cases) {
  const Section whole(cases);
  if (whole.columns().empty()) return {cases};
  const std::string& key = whole.columns().front().key;
  std::vector<CaseList> runs = runs_of(cases, [&](const Case& a, const Case& b) { return a.text(key) == b.text(key); });
  const auto is_long = [](const CaseList& run) { return run.size() >= kRowsForAHeading; };
  return std::ranges::all_of(runs, is_long) ? runs : std::vector<CaseList>{cases};
}

// Each is as long as its columns allow.
void add_fitting_sections(const CaseList& cases, std::size_t room, std::vector<Section>& sections) {
  const std::vector<Key>& keys = cases.front()->family().keys;
  for (auto first = cases.begin(); first != cases.end();) {
    std::vector<KeyUse> uses(keys.size());
    const auto end = std::find_if(first, cases.end(), [&](const Case* spec) {
      std::size_t width = 0;
      for (std::size_t i = 0; i < keys.size(); ++i) {
        uses[i].add(keys[i], spec->text(keys[i].name), (*first)->text(keys[i].name));
        width += uses[i].differs ? uses[i].width(keys[i]) + 2 : 0;
      }
      return width > room;
    });
    sections.emplace_back(CaseList(first, end));
    first = end;
  }
}

}  // namespace

Section::Section(std::vector<const Case*> cases) : cases_(std::move(cases)), heading_(cases_.front()->family().name) {
  for (const Key& key : cases_.front()->family().keys) {
    const std::string& first = cases_.front()->text(key.name);
    KeyUse use;
    for (const Case* spec : cases_) use.add(key, spec->text(key.name), first);
    const KeyColumn column{key.name, use.width(key), use.in_units};
    if (use.differs) {
      columns_.push_back(column);
    } else if (first != key.unnamed_value) {
      heading_ += "/" + key.name + ":" + cell(*cases_.front(), column);
    }
  }
}

std::string Section::cell(const Case& spec, const KeyColumn& column) {
  const std::string& value = spec.text(column.key);
  return value.empty() ? "-" : column.in_units ? in_units(value) : value;
}

std::string Section::own_keys(const Case& spec) const {
  Strings parts;
  for (const auto& [key, value] : spec.named_keys()) {
    const auto column = std::ranges::find(columns_, key, &KeyColumn::key);
    if (column != columns_.end()) parts.push_back(key + ":" + cell(spec, *column));
  }
  // It differs from the others only in having every option at its default.
  if (parts.empty() && !columns_.empty()) return columns_.front().key + ":" + cell(spec, columns_.front());
  return join(parts, "/");
}

std::vector<Section> sections_of(const std::vector<const Case*>& cases, std::size_t room) {
  std::vector<Section> sections;
  for (const CaseList& family : runs_of(cases, [](const Case&a, const Case&b) { return &a.family() == &b.family(); })) {
    for (const CaseList& run : split_by_first_key(family)) add_fitting_sections(run, room, sections);
  }
  return sections;
}

}  // namespace layerbench
