#pragma once

#include "common/base/text.h"

namespace layerbench {

struct TextColumn {
  bool is_right = false;
  std::size_t least_width = 0;
  bool is_optional = false;  // these two are for fitted_table
  bool holds_cases = false;
};

// A line for each row, with its cells in columns two spaces apart.
Strings aligned(const std::vector<TextColumn>& columns, const std::vector<Strings>& rows, std::string_view indent = "");

// Leaves out the columns that have nothing but a title, which is in the first row.
void drop_empty_columns(std::vector<TextColumn>& columns, std::vector<Strings>& rows);

}  // namespace layerbench
