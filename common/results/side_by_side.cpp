#include "common/results/side_by_side.h"

#include <fmt/core.h>

#include <map>

#include "common/base/text.h"
#include "common/results/table.h"

namespace layerbench {

std::string methods_side_by_side(const std::vector<Row>& rows, const TimeUnit& unit) {
  constexpr std::string_view kKey = "/method:";
  Strings shapes;
  std::map<std::string, Strings> methods;
  std::map<std::pair<std::string, std::string>, double> seconds;
  for (const Row& row : rows) {
    const std::size_t key = row.run_name.find(kKey);
    // A case's median comes after its repetitions, and so replaces them.
    if (key == std::string::npos || row.status != Row::Status::measured ||
        !(row.aggregate.empty() || row.aggregate == "median"))
      continue;
    const std::size_t end = row.run_name.find('/', key + 1);
    const std::string shape = row.run_name.substr(0, key) + row.run_name.substr(end, row.run_name.rfind('/') - end);
    const std::string method = row.run_name.substr(key + kKey.size(), end - key - kKey.size());
    if (!methods.contains(shape)) shapes.push_back(shape);
    append_once(methods[shape], method);
    seconds[{shape, method}] = row.seconds;
  }

  std::string text;
  for (const std::string& shape : shapes) {
    if (methods[shape].size() < 2) continue;
    std::string titles;
    std::string times;
    for (const std::string& method : methods[shape]) {
      const std::size_t width = std::max<std::size_t>(method.size(), 11) + 2;
      titles += fmt::format("{:>{}}", method, width);
      times += fmt::format("{:>{}}", significant(seconds[{shape, method}] * unit.per_second) + " " + unit.name, width);
    }
    text += fmt::format("\n{}\n{}\n{}\n", shape, titles, times);
  }
  if (text.empty()) return text;
  return text + "\nThese were measured one after the other. A row's speed-up is from its own race with sequential.\n";
}

}  // namespace layerbench
