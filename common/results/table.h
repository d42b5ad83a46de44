#pragma once

#include <string>
#include <vector>

#include "common/results/formats.h"
#include "common/results/view.h"

namespace layerbench {

// The plain table, for files and pipes: a line for each row, with its full name.
class Table final : public View {
 public:
  struct Style {
    std::size_t longest_name = 0;
    TimeUnit unit;
    bool color = false;
    bool all_counters = false;
    bool has_links = false;
    bool has_methods = false;
  };

  Table(const Context& context, Style style);

  // The device, versions, command line and notes, then the column titles.
  std::string header(const Context& context) const override;
  std::string line(const Row& row) override;
  std::string footer(const Context& context, const std::vector<Row>& rows) override;

 private:
  struct Column {
    std::string title;
    std::string counter;
    std::string suffix;
    int decimals;  // negative for four significant digits
  };

  static std::string cell(const Row& row, const Column& column);
  std::string painted(const std::string& text, int color) const;

  Style style_;
  std::size_t name_width_;
  std::vector<Column> columns_;
};

// For a terminal of that width, or with 0 plain and exact.
std::string to_table(const std::vector<Description>& descriptions, std::size_t width);

}  // namespace layerbench
