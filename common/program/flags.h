#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "common/base/text.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace layerbench {

// The shell asks with this flag how the word after it can go on. The answer is a line for each of `words` that can.
inline constexpr std::string_view kCompleteFlag = "--complete=";
std::string completion_lines(const Strings& words, const std::string& start);

std::size_t help_width();

// A command line: CLI11, with values read by flag_values so that every message has one form.
class Flags {
 public:
  using Text = const std::string&;
  using Reader = std::function<void(Text)>;

  Flags(Text command, Text summary, Text footer);
  ~Flags();

  // The heading in the help of the flags that follow.
  void group(std::string name) { group_ = std::move(name); }

  // A repeated flag is read each time, so the last value counts unless `read` collects them.
  void value(Text name, Text form, Text help, const Reader& read);
  void text(Text name, Text form, Text help, std::string& target);
  void toggle(Text name, Text help, const Reader& read);
  void toggle(Text name, Text help, bool& target);

  // For the top of the help.
  void example(Text purpose, Strings words) { examples_.emplace_back(purpose, std::move(words)); }

  // `values` gets the start of the flag's value. A form such as "json|csv" needs none.
  void complete(Text name, std::function<Strings(Text)> values) { completers_[name] = std::move(values); }

  // Reads each argument that is no flag.
  void operands(Reader read) { read_operand_ = std::move(read); }

  // For a flag that people will try, and that deserves more than "unknown".
  void refuse(Text name, Text message) { refusals_[name] = message; }

  // Returns the help or the completions if those were asked for. Throws UsageError.
  std::optional<std::string> parse(const Strings& arguments);

 private:
  struct Entry {
    std::string name;
    std::string form;  // empty for a toggle
    std::string help;
    std::string group;
  };

  void add(CLI::Option* option, Entry entry);
  Strings spellings() const;
  void read_extra(Text argument) const;
  std::string help() const;
  std::string completions(Text start) const;

  std::unique_ptr<CLI::App> app_;
  std::string command_;
  std::string summary_;
  std::string footer_;
  std::string group_ = "Options";
  std::vector<Entry> entries_;
  std::vector<std::pair<std::string, Strings>> examples_;
  std::map<std::string, std::function<Strings(Text)>> completers_;
  Reader read_operand_;
  std::map<std::string, std::string> refusals_;
};

}  // namespace layerbench
