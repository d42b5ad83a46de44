#pragma once

#include <map>

#include "common/program/job.h"
#include "common/program/marks.h"
#include "common/program/sections.h"
#include "common/results/view.h"

namespace layerbench {

// A run's rows in a terminal: in sections, with the figures that suit each and that there is room for.
class Console final : public View {
 public:
  struct Style {
    std::size_t width;
    bool color;
    bool has_roofline;
  };

  Console(const Job& job, const Style& style);

  std::string header(const Context& context) const override;
  std::string line(const Row& row) override;
  std::string footer(const Context& context, const std::vector<Row>& rows) override;

 private:
  struct Figure;

  std::string open(const Section& section);
  std::string draw(const Row& row);
  std::string cell(const Row& row, const Figure& figure) const;
  std::string painted(const std::string& text, int color) const;

  const Job& job_;
  Style style_;
  std::vector<Section> sections_;
  std::map<const Case*, const Section*> section_of_;
  const Section* open_ = nullptr;
  std::vector<const Figure*> figures_;  // of that section
  std::size_t last_case_ = std::string::npos;
  std::multimap<std::size_t, Row> held_;  // by case, where the run's order is shuffled
  Marks marks_;
};

}  // namespace layerbench
