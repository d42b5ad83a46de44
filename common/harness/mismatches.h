#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "common/base/index.h"
#include "common/base/text.h"

namespace layerbench {

// Which of an output's compared elements are wrong, and the pattern that they form.
class Mismatches {
 public:
  // So many are named one by one.
  static constexpr std::size_t kNamed = 3;

  Mismatches(Index rows, Index cols) : rows_{"row", rows}, cols_{"column", cols} {}

  void add(Index row, Index col, bool is_wrong);
  bool wants_names() const { return named_.size() < kNamed; }
  void name(std::string text) { named_.push_back(std::move(text)); }

  // Of a wrong element: its error over the size of the values that it came from.
  void note_relative_error(double error) {
    has_values_ = true;
    worst_ = std::max(worst_, error);
  }

  bool empty() const { return wrong_ == 0; }
  std::string text() const;

 private:
  enum class State : char { unseen, right, wrong };

  struct Axis {
    const char* noun;
    Index size;
    std::vector<State> states = std::vector<State>(size);

    std::string pattern() const;
  };

  Axis rows_;
  Axis cols_;
  Index compared_ = 0;
  Index wrong_ = 0;
  bool has_values_ = false;
  double worst_ = 0;
  Strings named_;
};

}  // namespace layerbench
