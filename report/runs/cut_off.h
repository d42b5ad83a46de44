#pragma once

#include "common/base/errors.h"

namespace layerbench::report {

// A file of results that ends too soon, as when its run has crashed or is still going.
struct CutOff : UsageError {
  using UsageError::UsageError;
};

}  // namespace layerbench::report
