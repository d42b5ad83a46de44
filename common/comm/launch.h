#pragma once

#include <vector>

#include "common/device/backend.h"

namespace layerbench {

// How the program was started: what the defaults of keys, and the keys that follow from the launch, depend on.
struct Launch {
  Backend backend = Backend::cpu;
  std::vector<int> node_by_rank{0};

  int ranks() const { return static_cast<int>(node_by_rank.size()); }
};

}  // namespace layerbench
