#include "common/base/columns.h"

#include <algorithm>

#include "common/base/folding.h"

namespace layerbench {
namespace {

// Wider cells don't widen their column any further.
constexpr std::size_t kWidestColumn = 130;

}  // namespace

Strings aligned(const std::vector<TextColumn>& columns, const std::vector<Strings>& rows, std::string_view indent) {
  Strings lines(rows.size(), std::string(indent));
  for (std::size_t i = 0; i < columns.size(); ++i) {
    std::size_t width = columns[i].least_width;
    for (const Strings& row : rows) width = std::max(width, std::min(width_of(row[i]), kWidestColumn));
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const std::string& cell = rows[row][i];
      const std::string padding(width - std::min(width, width_of(cell)), ' ');
      lines[row].append(columns[i].is_right ? padding + cell : cell + padding).append("  ");
    }
  }
  for (std::string& line : lines) line.erase(line.find_last_not_of(' ') + 1).append("\n");
  return lines;
}

void drop_empty_columns(std::vector<TextColumn>& columns, std::vector<Strings>& rows) {
  for (auto i = std::ssize(columns); i-- > 0;) {
    if (std::any_of(rows.begin() + 1, rows.end(), [i](const Strings& row) { return !row.at(i).empty(); })) continue;
    columns.erase(columns.begin() + i);
    for (Strings& row : rows) row.erase(row.begin() + i);
  }
}

}  // namespace layerbench
