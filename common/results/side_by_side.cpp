#include "common/results/side_by_side.h"

#include <fmt/core.h>

#include <map>

#include "common/base/columns.h"
#include "common/base/figures.h"

namespace layerbench {

std::string methods_side_by_side(const std::vector<Row>& rows, const TimeUnit& unit) {
  Strings shapes;
  std::map<std::string, Strings> methods;
  std::map<std::pair<std::string, std::string>, double> seconds;
  for (const Row& row : rows) {
    std::string shape = row.family;
    std::string method;
    for (const auto& [key, value] : row.keys) {
      if (key == "method") method = value;
      if (key != "method") shape += fmt::format("/{}:{}", key, value);
    }
    // A case's median comes after its repetitions, and so replaces them.
    if (method.empty() || row.status != Row::Status::measured || !(row.aggregate.empty() || row.aggregate == "median"))
      continue;
    if (!methods.contains(shape)) shapes.push_back(shape);
    append_once(methods[shape], method);
    seconds[{shape, method}] = row.seconds;
  }

  std::string text;
  for (const std::string& shape : shapes) {
    if (methods[shape].size() < 2) continue;
    Strings times;
    for (const std::string& method : methods[shape])
      times.push_back(significant(seconds[{shape, method}] * unit.per_second) + " " + unit.name);
    const std::vector<TextColumn> columns(times.size(), {true, 11});
    text += fmt::format("\n{}\n{}", shape, join(aligned(columns, {methods[shape], times}, "  "), ""));
  }
  if (text.empty()) return text;
  return text + "\nThese were measured one after the other. A row's speed-up is from its own race with sequential.\n";
}

}  // namespace layerbench
