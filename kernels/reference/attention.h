#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/base/dtype.h"
#include "common/harness/expected.h"

namespace layerbench::reference {

// One head of one query, and the keys that it sees.
struct AttentionRow {
  std::span<const float> query;
  std::span<const float> keys;    // a row for each
  std::span<const float> values;  // likewise, with any of V's columns
  double scale = 1;
  double softcap = 0;
  std::optional<double> sink{};
  DType dtype = DType::fp32;  // to which a kernel may round the softmax's weights
};

// An element for each of those columns; docs/method.md derives the bound.
std::vector<Expected> attention(const AttentionRow& row);

}  // namespace layerbench::reference
