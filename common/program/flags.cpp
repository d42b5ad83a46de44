#include "common/program/flags.h"

#include <fmt/core.h>
#include <unistd.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <CLI/Version.hpp>

#include "common/base/errors.h"
#include "common/base/fitted_table.h"
#include "common/base/folding.h"
#include "common/base/terminal.h"
#include "common/program/flag_values.h"

namespace layerbench {
namespace {

std::string upper_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  return text;
}

CLI::callback_t each(Flags::Text name, const Flags::Reader& read) {
  return [name, read](const CLI::results_t& values) {
    try {
      for (Flags::Text value : values) read(value);
    } catch (const UsageError& error) {
      throw UsageError(fmt::format("{}: {}", name, error.what()));
    }
    return true;
  };
}

}  // namespace

std::size_t help_width() {
  const std::size_t width = terminal_width(STDOUT_FILENO);
  return width == 0 ? kNarrowTerminal : width;
}

std::string completion_lines(const Strings& words, const std::string& start) {
  std::string lines;
  for (const std::string& word : words) lines += lower_case(word).starts_with(lower_case(start)) ? word + "\n" : "";
  return lines;
}

Flags::Flags(Text command, Text summary, Text footer)
    : app_(std::make_unique<CLI::App>(summary, command)), command_(command), summary_(summary), footer_(footer) {
  app_->allow_extras();
#if CLI11_VERSION_MAJOR * 100 + CLI11_VERSION_MINOR >= 206
  // As in older versions, --help comes after the other flags have been read, so that scripts can try them with it.
  app_->get_help_ptr()->callback_priority(CLI::CallbackPriority::Last);
#endif
}

Flags::~Flags() = default;

void Flags::value(Text name, Text form, Text help, const Reader& read) {
  add(app_->add_option(name, each(name, read), help), {name, form, help});
  // Such as "json|csv".
  if (form.find('|') != std::string::npos &&
      form.find_first_not_of("abcdefghijklmnopqrstuvwxyz|-") == std::string::npos) {
    complete(name, [form](Text) {
      const std::vector<std::string_view> choices = split(form, '|');
      return Strings(choices.begin(), choices.end());
    });
  }
}

void Flags::text(Text name, Text form, Text help, std::string& target) {
  value(name, form, help, [&target](Text text) { target = text; });
}

void Flags::toggle(Text name, Text help, const Reader& read) {
  add(app_->add_option(name, each(name, read), help)->expected(0), {name, "", help});
}

void Flags::toggle(Text name, Text help, bool& target) {
  toggle(name, help, [&target](Text text) { target = flag_values::boolean(text); });
}

std::optional<std::string> Flags::parse(const Strings& arguments) {
  Strings reversed;
  for (Text argument : arguments) {
    if (argument.starts_with(kCompleteFlag)) return completions(argument.substr(kCompleteFlag.size()));
    // CLI11 would take the next argument for the empty value of "--flag=".
    const std::string name = argument.substr(0, argument.size() - 1);
    const auto takes_it = [&](const Entry& entry) { return entry.name == name && !entry.form.empty(); };
    const bool is_empty = argument.ends_with('=') && std::ranges::any_of(entries_, takes_it);
    const Strings words = is_empty ? Strings{"", name} : Strings{argument};
    reversed.insert(reversed.begin(), words.begin(), words.end());
  }
  try {
    app_->parse(reversed);
  } catch (const CLI::CallForHelp&) {
    return help();
  } catch (const CLI::ParseError& error) {
    throw UsageError(printable(error.what()));
  }
  for (Text extra : app_->remaining()) read_extra(extra);
  return std::nullopt;
}

void Flags::add(CLI::Option* option, Entry entry) {
  option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  // Google Benchmark reads its flags from the environment too.
  if (entry.name.starts_with("--benchmark_")) option->envname(upper_case(entry.name.substr(2)));
  entry.group = group_;
  entries_.push_back(std::move(entry));
}

// Each flag by its last name, with "=" if it takes a value.
Strings Flags::spellings() const {
  Strings names{"--help"};
  for (const Entry& entry : entries_)
    names.push_back(std::string(split(entry.name, ',').back()) + (entry.form.empty() ? "" : "="));
  return names;
}

void Flags::read_extra(Text argument) const {
  if (argument.starts_with('-')) {
    const std::string name = argument.substr(0, argument.find('='));
    Strings names = spellings();
    for (std::string& known : names) std::erase(known, '=');
    throw UsageError(refusals_.contains(name) ? refusals_.at(name)
                                              : unknown_word("flag", name, names, "--help lists them"));
  }
  if (!read_operand_) throw UsageError("unexpected argument " + quote(argument));
  read_operand_(argument);
}

std::string Flags::help() const {
  const std::size_t width = help_width();
  std::string text = folded(summary_ + "\n", width) + (examples_.empty() ? "" : "\nExamples:\n");
  for (const auto& [purpose, words] : examples_)
    text += folded("  # " + purpose + "\n", width) + folded_command(words, width, "  ");
  const std::size_t passed_on = std::min(command_.find(" [-- "), command_.size());
  text += folded(fmt::format("\nUsage: {}\n", std::string(command_).insert(passed_on, " [OPTIONS]")), width, 2);
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const std::string group = entry->group;
    std::vector<Strings> rows;
    for (; entry != entries_.end() && entry->group == group; ++entry) {
      rows.push_back({entry->name +
                          (entry->form.empty()                           ? ""
                           : entry->name.find("--") == std::string::npos ? " "
                                                                         : "=") +
                          entry->form,
                      entry->help});
    }
    text += fmt::format("\n{}:\n{}", group, definitions(rows, width, "  "));
  }
  return text + (footer_.empty() ? "" : folded("\n" + footer_ + "\n", width));
}

std::string Flags::completions(Text start) const {
  const std::size_t sign = start.find('=');
  if (sign == std::string::npos) return completion_lines(spellings(), start);
  const auto completer = completers_.find(start.substr(0, sign));
  Strings words = completer == completers_.end() ? Strings{} : completer->second(start.substr(sign + 1));
  for (std::string& word : words) word.insert(0, start, 0, sign + 1);
  return completion_lines(words, start);
}

}  // namespace layerbench
