#pragma once

#include <functional>

#include "common/base/index.h"

// What references and the checker hand each other.
namespace layerbench {

struct Expected {
  double value;
  double error = 0;  // how far the arithmetic may stray, before the result is rounded for storing
  double terms = 0;  // how much its intermediate values weigh on it, where that is more than its own size
};

using RowValues = std::function<double(Index col)>;
using MatrixValues = std::function<double(Index row, Index col)>;
using RowExpectation = std::function<Expected(Index col)>;

}  // namespace layerbench
