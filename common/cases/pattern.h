#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "common/cases/case.h"

namespace layerbench {

// In any letter case. Throws UsageError.
const Family& find_family(const Families& families, std::string_view name);

// `Family/key:values/...`: a set of cases that is counted before it is made.
class Pattern {
 public:
  // Throws UsageError.
  Pattern(std::string_view text, const Families& families, Launch launch);

  // A double, because the product can be huge.
  double count() const;

  // The full product; the last key varies fastest.
  std::vector<Case> cases() const;

 private:
  // `n:=4*m`: a multiple of another key's value.
  struct Tie {
    Index factor;
    std::size_t source;
  };

  Tie read_tie(const Key& key, std::string_view text) const;
  std::string value_of(std::size_t position, const std::vector<std::size_t>& digits, std::size_t depth = 0) const;
  void read_key(std::string_view key_and_values);
  void fill_in_absent_keys();

  const Family* family_;
  Launch launch_;
  std::vector<Strings> values_;                   // by key
  std::map<std::size_t, std::vector<Tie>> ties_;  // by key, one for each of its values
  bool runs_all_unasked_ = false;
};

}  // namespace layerbench
