#pragma once

#include <vector>

#include "common/cases/case.h"

namespace layerbench {

// Cases of one family that follow each other. The keys that they share are its heading, and the others its columns.
class Section {
 public:
  struct KeyColumn {
    std::string key;
    std::size_t width;
    bool in_units;  // its sizes are written as 4K, since none would then stand out
  };

  explicit Section(std::vector<const Case*> cases);

  const std::vector<const Case*>& cases() const { return cases_; }
  const std::string& heading() const { return heading_; }
  const std::vector<KeyColumn>& columns() const { return columns_; }

  static std::string cell(const Case& spec, const KeyColumn& column);

  // "m:4K/dtype:bf16": what tells the case from the others.
  std::string own_keys(const Case& spec) const;

 private:
  std::vector<const Case*> cases_;
  std::string heading_;
  std::vector<KeyColumn> columns_;
};

// In the cases' order, and with key columns that take no more than `room`, two spaces after each included.
std::vector<Section> sections_of(const std::vector<const Case*>& cases, std::size_t room);

}  // namespace layerbench
