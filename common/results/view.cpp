#include "common/results/view.h"

#include <fmt/core.h>

#include "common/base/text.h"

namespace layerbench {

std::string View::device_text(const Context& context) {
  const Context::Rank& first = context.ranks.front();
  return fmt::format("{} ({}), {}{}", first.device, context.backend, counted(context.ranks.size(), "rank"),
                     context.backend == "cpu" ? " of " + counted(first.threads, "thread") : "");
}

std::string View::warning_on(const Context& context) {
  if (context.emulated) return "the device is emulated: results are checked, and times mean nothing";
  return context.dry_run ? "a dry run: results are checked, and times are of one sample with no warm-up" : "";
}

std::string View::ceilings_text(const Context& context, std::string (*spell)(double)) {
  Strings ceilings;
  for (const auto& [name, rate] : context.ceilings) {
    const std::size_t unit = name.rfind('_');
    ceilings.push_back(fmt::format("{} {} {}", name.substr(0, unit), spell(rate), name.substr(unit + 1)));
    if (context.ceiling_caveats.contains(name)) ceilings.back() += " (" + context.ceiling_caveats.at(name) + ")";
  }
  return join(ceilings, ", ");
}

}  // namespace layerbench
