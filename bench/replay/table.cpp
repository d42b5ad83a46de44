#include "bench/replay/table.h"

#include <fmt/core.h>

#include <numeric>

#include "common/base/fitted_table.h"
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

std::string table(std::vector<Strings> rows, std::size_t width) {
  std::vector<TextColumn> columns(rows.front().size(), {.is_right = true});
  columns.front().is_right = false;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    for (const char* lesser : {"Min", "Mean", "Max", "Bytes"})
      columns[i].is_optional |= i > 1 && rows.front()[i].starts_with(lesser);
  }
  for (Strings& row : rows) row.resize(columns.size());
  drop_empty_columns(columns, rows);
  return fitted_table(columns, rows, width);
}

}  // namespace layerbench::replay
