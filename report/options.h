#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/base/regular_expression.h"
#include "common/program/flags.h"
#include "report/output/page.h"

// What the commands of bench-report share.
namespace layerbench::report {

// Picks cases as `--benchmark_filter` does: an extended regular expression is looked for in the name, with or without
// its "/manual_time", and a leading "-" inverts it. The empty one picks all.
class NameFilter {
 public:
  NameFilter() = default;
  explicit NameFilter(std::string pattern);  // throws UsageError

  bool matches(const std::string& name) const;
  const std::string& pattern() const { return pattern_; }

 private:
  std::string pattern_;
  std::optional<RegularExpression> expression_;
};

struct SharedOptions {
  Format format = Format::text;
  NameFilter filter;
  double threshold = 0.05;  // the least change that counts, as a share
};

void add_format_flag(Flags& flags, Format& format);
void add_filter_flag(Flags& flags, NameFilter& filter);
void add_threshold_flag(Flags& flags, double& threshold);
void add_shared_flags(Flags& flags, SharedOptions& options);  // all three

// Reads the flags, and returns an operand for each of `operand_names`; or prints the help, and returns nothing.
std::optional<Strings> parse_command(Flags& flags, const Strings& arguments, const Strings& operand_names);

// To standard output. Throws if that fails.
void print(std::string_view text);

// "note: ...", to standard error.
void print_note(std::string_view text);

}  // namespace layerbench::report
