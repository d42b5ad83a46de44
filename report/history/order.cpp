#include "report/history/order.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <utility>

#include "report/options.h"

namespace layerbench::report {
namespace {

// Seconds since 1970, from ISO 8601 or from what older tools write. A date without a zone is taken as UTC.
std::optional<double> parse_date(const std::string& text) {
  for (const char* form :
       {"%FT%T", "%F %T", "%FT%R", "%F %R", "%F", "%D %T", "%Y/%m/%d-%T", "%Y/%m/%d %T", "%a %b %d %T %Y"}) {
    std::tm fields{};
    char* rest = strptime(text.c_str(), form, &fields);
    if (rest == nullptr) continue;
    const double fraction = *rest == '.' ? std::strtod(rest, &rest) : 0;
    std::tm zone{};
    const long offset = strptime(rest, "%z", &zone) == nullptr ? 0 : zone.tm_gmtoff;
    return static_cast<double>(timegm(&fields) - offset) + fraction;
  }
  return std::nullopt;
}

void note_unreadable_dates(const std::vector<Run>& runs) {
  Strings unreadable;
  for (const Run& run : runs) {
    for (const char* key : {"date", "revision_date"}) {
      const std::string& text = run.context[key];
      if (text.empty() || parse_date(text)) continue;
      unreadable.push_back(fmt::format("the {} {} in {}", key, quote(text), quote(run.path)));
    }
  }
  if (unreadable.empty()) return;
  print_note(fmt::format("the runs may be out of order: can't read {}{}; write dates like 2026-01-31T14:30:00+01:00",
                         unreadable.front(),
                         unreadable.size() > 1 ? fmt::format(", and {} more", unreadable.size() - 1) : ""));
}

}  // namespace

std::vector<const Run*> in_order_of_history(const std::vector<Run>& runs) {
  if (runs.size() > 1) note_unreadable_dates(runs);
  using Dated = std::pair<std::pair<double, double>, const Run*>;
  std::vector<Dated> dated;
  for (const Run& run : runs) {
    const double date = parse_date(run.context["date"]).value_or(0);
    dated.push_back({{parse_date(run.context["revision_date"]).value_or(date), date}, &run});
  }
  std::sort(dated.begin(), dated.end(), [](const Dated& a, const Dated& b) {
    // As versions, so that 9.json comes before 10.json.
    return a.first != b.first ? a.first < b.first : strverscmp(a.second->path.c_str(), b.second->path.c_str()) < 0;
  });
  std::vector<const Run*> ordered(dated.size());
  std::transform(dated.begin(), dated.end(), ordered.begin(), [](const Dated& entry) { return entry.second; });
  return ordered;
}

}  // namespace layerbench::report
