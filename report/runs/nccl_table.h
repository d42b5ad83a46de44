#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "common/base/index.h"
#include "common/base/text.h"

namespace layerbench::report {

struct NcclRow {
  struct Timing {
    double microseconds = 0;
    double algbw = 0;
    double busbw = 0;
    std::optional<double> wrong;  // if it was checked; old versions give no count, so 0
  };

  Index size = 0;
  Index count = 0;
  std::string type;
  std::string redop;
  int root = -1;
  std::array<Timing, 2> runs;  // out of place, in place
};

// What one of nccl-tests' programs printed.
struct NcclTable {
  std::string program;  // such as "all_reduce_perf", if the log says
  Strings hosts;        // of each rank of the first group
  std::size_t groups = 1;
  std::string device;
  std::string nccl_version;
  bool has_redop = false;
  bool failed = false;        // its last lines say that values were wrong
  std::vector<NcclRow> rows;  // but for those of no bytes
};

// None if this is no such log. Throws UsageError for a damaged or unfinished one.
std::vector<NcclTable> read_nccl_tables(const std::string& text);

}  // namespace layerbench::report
