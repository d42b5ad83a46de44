#include "bench/replay/table.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "common/base/statistics.h"

namespace layerbench::replay {

double total(const Values& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

std::string whole(double value) { return fmt::format("{:.0f}", value); }

void append_spread(Strings& row, const Values& values, std::string (*spell)(double)) {
  for (const double value : {total(values), quantile(values, 0), mean(values), median(values), quantile(values, 0.95),
                             quantile(values, 1)}) {
    row.push_back(spell(value));
  }
}

std::string table(const std::vector<Strings>& rows) {
  Strings lines(rows.size());
  for (std::size_t column = 0; column < rows.front().size(); ++column) {
    std::size_t width = 0;
    for (const Strings& row : std::span(rows).subspan(1)) width = std::max(width, row[column].size());
    if (width == 0) continue;
    width = std::max(width, rows.front()[column].size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      lines[i] +=
          column == 0 ? fmt::format("{:<{}}", rows[i][0], width) : fmt::format("  {:>{}}", rows[i][column], width);
    }
  }
  for (std::string& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  return join(lines, "\n") + "\n";
}

}  // namespace layerbench::replay
