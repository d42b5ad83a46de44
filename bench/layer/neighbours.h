#pragma once

#include <vector>

#include "bench/layer/model.h"
#include "common/cases/case.h"

namespace layerbench {

// A shape that differs in one respect, or in depth against width, and by at most 2% of the parameters.
struct Neighbour {
  Model model;
  std::string change;  // as overrides
};

// Other head counts, aligned FFN widths, padded vocabularies and other depths that the case's `tp` divides.
std::vector<Neighbour> neighbours_of(const Models& models, const Case& spec);

// The same part of each neighbour in which it is other work. A chain has none: its parts stand for it.
std::vector<Case> candidates_of(const Models& models, const Case& spec);

}  // namespace layerbench
