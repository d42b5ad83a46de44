#pragma once

#include "common/base/columns.h"

namespace layerbench {

// The same table as `aligned` gives, with its titles in the first row (all empty for none), but no wider than `width`
// unless that is 0. As far as needed, and in this order: words in the last column go below their row, case names give
// their common keys to headings, optional columns are left out from the right, other long words join those below, and
// the widest column of words is folded.
std::string fitted_table(std::vector<TextColumn> columns, std::vector<Strings> rows, std::size_t width,
                         std::string_view indent = "");

// Terms and their meanings, which are folded in their own column. A long term has a line to itself.
std::string definitions(const std::vector<Strings>& rows, std::size_t width, std::string_view indent = "");

}  // namespace layerbench
