#include "common/base/fitted_table.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "common/base/folding.h"

namespace layerbench {
namespace {

// Rather than give a column of words less than this, optional ones are left out.
constexpr std::size_t kLeastWords = 20;

// Rows under one heading, with what is left of their names.
struct NameGroup {
  std::string heading;
  std::map<std::size_t, std::string> rest_by_row;
};

using NameParts = std::vector<std::vector<std::string_view>>;

// Names that share their first `depth` parts make one group if the rest of each fits, or else several.
void add_name_groups(const NameParts& names, const std::vector<std::size_t>& rows, std::size_t depth, std::size_t room,
                     std::vector<NameGroup>& groups) {
  std::map<std::string_view, std::size_t> uses;
  for (const std::size_t row : rows) {
    for (const std::string_view part : names[row]) ++uses[part];
  }
  NameGroup group;
  bool fits = depth > 0;
  for (const std::size_t row : rows) {
    Strings common;
    Strings rest;
    for (const std::string_view part : names[row]) (uses[part] >= rows.size() ? common : rest).emplace_back(part);
    group.heading = join(common, "/");
    fits = fits && width_of(group.rest_by_row[row] = join(rest, "/")) <= room;
  }
  if (fits) return groups.push_back(std::move(group));

  std::vector<std::vector<std::size_t>> subsets;
  std::map<std::string_view, std::size_t> place;
  for (const std::size_t row : rows) {
    const auto [found, is_new] = place.try_emplace(depth < names[row].size() ? names[row][depth] : "", subsets.size());
    if (is_new) subsets.emplace_back();
    subsets[found->second].push_back(row);
  }
  for (const std::vector<std::size_t>& subset : subsets) add_name_groups(names, subset, depth + 1, room, groups);
}

class Fitter {
 public:
  Fitter(std::vector<TextColumn> columns, std::vector<Strings> rows, std::size_t width, std::string_view indent)
      : columns_(std::move(columns)), rows_(std::move(rows)), notes_(rows_.size()), width_(width), indent_(indent) {
    if (columns_.size() == 1 || columns_.back().is_right || columns_.back().holds_cases) return;
    for (std::size_t row = 0; row < rows_.size(); ++row) notes_[row] = rows_[row].back();
    // Short ones should stay beside their rows.
    if (const std::size_t widest = column_width(columns_.size() - 1); widest <= kLeastWords)
      kept_for_notes_ = widest + 2;
    drop(columns_.size() - 1);
  }

  std::string text() {
    for (auto i = columns_.size(); i-- > 0 && lacks_room();) {
      if (columns_[i].is_optional) drop(i);
    }
    while (lacks_room() && move_widest_words_to_notes()) {
    }
    const std::size_t column = flexible();
    const std::size_t room = std::max(room_for(column), kLeastWords / 2);
    std::vector<std::size_t> all(rows_.size() - 1);
    std::iota(all.begin(), all.end(), 1);
    Strings headings(rows_.size());
    if (columns_[column].holds_cases && column_width(column) > room) all = factor(column, all, room, headings);
    all.insert(all.begin(), 0);

    // A row's first line, and then those of a folded cell.
    std::vector<Strings> cells;
    std::vector<std::size_t> starts;
    for (const std::size_t row : all) {
      starts.push_back(cells.size());
      cells.push_back(rows_[row]);
      const Strings pieces = pieces_of(rows_[row][column], room);
      if (pieces.size() > 1) cells.resize(cells.size() + pieces.size() - 1, Strings(columns_.size()));
      for (std::size_t i = 0; i < pieces.size(); ++i) cells[starts.back() + i][column] = pieces[i];
    }
    starts.push_back(cells.size());
    const Strings lines = aligned(columns_, cells, indent_);
    std::size_t used = 0;
    for (const std::string& line : lines) used = std::max(used, width_of(line) - 1);

    if (std::none_of(notes_.begin() + 1, notes_.end(), [&](const auto& note) { return fits_beside(note, used); }))
      notes_[0].clear();

    std::string text;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (i == 0 && lines.front() == "\n") continue;  // it has no titles
      if (!headings[all[i]].empty()) text += folded(indent_ + headings[all[i]] + "\n", width_, 2);
      text += with_note(lines[starts[i]], notes_[all[i]], used, i == 0);
      for (std::size_t more = starts[i] + 1; more < starts[i + 1]; ++more) text += lines[more];
    }
    return text;
  }

 private:
  void drop(std::size_t column) {
    columns_.erase(columns_.begin() + static_cast<std::ptrdiff_t>(column));
    for (Strings& row : rows_) row.erase(row.begin() + static_cast<std::ptrdiff_t>(column));
  }

  std::size_t column_width(std::size_t column) const {
    std::size_t width = columns_[column].least_width;
    for (const Strings& row : rows_) width = std::max(width, width_of(row[column]));
    return width;
  }

  // The column that gives way: that of the cases, or the widest of words.
  std::size_t flexible() const {
    const auto claim = [&](std::size_t i) {
      return std::tuple(columns_[i].holds_cases, !columns_[i].is_right, column_width(i));
    };
    std::size_t best = 0;
    for (std::size_t i = 1; i < columns_.size(); ++i) best = claim(i) > claim(best) ? i : best;
    return best;
  }

  std::size_t room_for(std::size_t column) const {
    std::size_t others = indent_.size() + kept_for_notes_;
    for (std::size_t i = 0; i < columns_.size(); ++i) others += i == column ? 0 : column_width(i) + 2;
    return width_ - std::min(width_, others);
  }

  bool lacks_room() const { return room_for(flexible()) < std::min(kLeastWords, column_width(flexible())); }

  // Of those beside the flexible column; a short one, such as a verdict, stays.
  bool move_widest_words_to_notes() {
    const auto claim = [&](std::size_t i) { return i == flexible() || columns_[i].is_right ? 0 : column_width(i); };
    std::size_t widest = 0;
    for (std::size_t i = 1; i < columns_.size(); ++i) widest = claim(i) > claim(widest) ? i : widest;
    if (claim(widest) <= kLeastWords / 2) return false;
    for (std::size_t row = 1; row < rows_.size(); ++row) {
      notes_[row] = rows_[0][widest] + " " + rows_[row][widest] + (notes_[row].empty() ? "" : "; ") + notes_[row];
    }
    kept_for_notes_ = 0;
    drop(widest);
    return true;
  }

  // Returns the rows in their new order.
  std::vector<std::size_t> factor(std::size_t column, const std::vector<std::size_t>& rows, std::size_t room,
                                  Strings& headings) {
    NameParts names;
    for (const Strings& row : rows_) names.push_back(split(row[column], '/'));
    std::vector<NameGroup> groups;
    add_name_groups(names, rows, 0, room - 2, groups);
    std::vector<std::size_t> order;
    for (const NameGroup& group : groups) {
      headings[group.rest_by_row.begin()->first] = group.heading;
      for (const auto& [row, rest] : group.rest_by_row) {
        rows_[row][column] = (column == 0 ? "  " : "") + rest;
        order.push_back(row);
      }
    }
    if (std::ranges::all_of(rows, [&](std::size_t row) { return trim(rows_[row][column]).empty(); }))
      rows_[0][column].clear();
    return order;
  }

  bool fits_beside(const std::string& note, std::size_t used) const {
    return !note.empty() && used + 2 + width_of(note) <= width_ && note.find('\n') == std::string::npos;
  }

  // Beside the row if it fits there. A title that doesn't is left out.
  std::string with_note(std::string line, const std::string& note, std::size_t used, bool is_title) const {
    if (note.empty()) return line;
    if (fits_beside(note, used)) {
      line.pop_back();
      return line.append(used + 2 - width_of(line), ' ') + note + "\n";
    }
    if (is_title) return line;
    for (const std::string_view each : split(note, '\n')) {
      line += folded(indent_ + "    " + std::string(each) + "\n", width_);
    }
    return line;
  }

  std::vector<TextColumn> columns_;
  std::vector<Strings> rows_;
  Strings notes_;
  std::size_t width_;
  std::string indent_;
  std::size_t kept_for_notes_ = 0;
};

}  // namespace

std::string fitted_table(std::vector<TextColumn> columns, std::vector<Strings> rows, std::size_t width,
                         std::string_view indent) {
  const Strings lines = aligned(columns, rows, indent);
  const auto fits = [&](const std::string& line) {
    return width_of(line) <= width + 1 && line.find('\n') + 1 == line.size();
  };
  if (width == 0 || std::ranges::all_of(lines, fits)) return join(lines, "").substr(lines.front() == "\n" ? 1 : 0);
  return folded(Fitter(std::move(columns), std::move(rows), width, indent).text(), width);
}

std::string definitions(const std::vector<Strings>& rows, std::size_t width, std::string_view indent) {
  const std::size_t longest = width == 0 ? std::string::npos : width * 3 / 10;
  std::size_t column = 0;
  for (const Strings& row : rows) column = std::max(column, std::min(width_of(row[0]), longest));
  const std::string margin(indent.size() + column + 2, ' ');
  std::string text;
  for (const Strings& row : rows) {
    std::string start = std::string(indent) + row[0];
    if (width_of(row[0]) > column || row[1].empty()) text += std::exchange(start, "") + "\n";
    for (const std::string& piece :
         pieces_of(row[1], width == 0 ? 0 : std::max(width, margin.size() + 1) - margin.size())) {
      text.append(start).append(margin, width_of(start)).append(piece).append("\n");
      start.clear();
    }
  }
  return folded(text, width);
}

}  // namespace layerbench
