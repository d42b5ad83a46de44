#pragma once

#include <functional>
#include <optional>
#include <string>

#include "common/cases/case.h"
#include "common/cases/suite.h"
#include "common/device/device.h"
#include "common/program/feature.h"

namespace layerbench {

// For --families and --help=FAMILY.
struct FamilyManual {
  std::string summary;
  std::string work;     // the formulas of its FLOPs and bytes
  std::string example;  // a pattern without the family's name
};

// What an executable measures. The harness knows no family by name.
struct Program {
  Families families;
  std::map<std::string, FamilyManual> manuals;  // by family
  Suites suites;

  // The pattern of the case that measures the GEMM ceiling of a type, or without one the copy ceiling.
  std::function<std::string(const DeviceInfo&, std::optional<DType>)> ceiling_case;

  std::function<Versions(Backend)> library_versions;

  Features features;

  // The device's times mean nothing. Results say so, samples are few and there are no ceilings.
  bool emulated = false;
};

// The whole of `bench`. Returns the exit status.
int run_program(const Program& program, int argc, char** argv);

}  // namespace layerbench
