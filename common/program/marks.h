#pragma once

#include <map>
#include <vector>

#include "common/base/text.h"
#include "common/results/row.h"

namespace layerbench {

// What a row's label says, in a few characters: a sign for each caveat, and a letter for anything else.
class Marks {
 public:
  std::string of(const Row& row);

  // A line for each mark that has been given.
  std::string legend(std::size_t width) const;

 private:
  std::string letter_for(const std::string& text);

  std::map<std::string, std::string> signs_;  // with their meanings
  std::map<std::string, std::string> letter_by_text_;
  std::vector<Strings> letters_;
};

}  // namespace layerbench
