#pragma once

#include "common/cases/case.h"

namespace layerbench {

// All that the program and its tests know of a family.
struct Registration {
  // Which kernels' boundaries the edge tests go round. Both kinds have the keys `rows` and `cols`.
  enum class Kind { other, elementwise, rowwise };

  Family family;

  // See FamilyManual.
  std::string summary;
  std::string work;
  std::string example;

  // Its patterns in the built-in suites of these names, without the family's name. All sizes are tiny.
  Strings smoke;          // aligned and not
  Strings smoke_on_cuda;  // as a graph, and with any further types
  Strings kernels;        // few cases that launch every instantiation of its CUDA kernels, for the sanitizers

  Kind kind = Kind::other;
  std::string edge_keys;  // its further keys in those tests, such as "/p:0,0.5"
};

// A family's file defines one of these outside of any function.
struct Registrar {
  explicit Registrar(Registration registration);
};

// By name.
const std::vector<Registration>& registrations();

}  // namespace layerbench
