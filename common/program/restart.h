#pragma once

#include <optional>

#include "common/results/context.h"
#include "common/results/row.h"

// After a crash, neither the heap nor a CUDA context can be trusted, so the run goes on in a new image of the process.
namespace layerbench {

struct Checkpoint {
  std::vector<Row> rows;  // of single repetitions
  std::size_t rows_shown = 0;
  std::string date;
  std::map<std::string, double> ceilings;
  Context::Texts ceiling_caveats;
};

// Starts this process again as it was started. Returns only if that fails.
void restart_from(Checkpoint checkpoint);

// What the last image has left, once.
std::optional<Checkpoint> take_checkpoint();

}  // namespace layerbench
