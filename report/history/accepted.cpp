#include "report/history/accepted.h"

#include <algorithm>
#include <filesystem>

#include "report/commented_file.h"

namespace layerbench::report {
namespace {

// Empty if it is none. Anything shorter than git's abbreviation might be a build's number.
std::string hash_in(std::string_view revision) {
  constexpr std::string_view kDirty = "-dirty";
  constexpr std::size_t kShortest = 7;
  if (revision.ends_with(kDirty)) revision.remove_suffix(kDirty.size());
  const std::string hash = lower_case(revision);
  return hash.size() >= kShortest && hash.find_first_not_of("0123456789abcdef") == std::string::npos ? hash : "";
}

}  // namespace

bool Acceptance::names(const Run& run) const {
  const std::string own = hash_in(revision);
  const std::string other = hash_in(revision_of(run));
  if (own.empty() || other.empty()) return revision == revision_of(run);
  return own.starts_with(other) || other.starts_with(own);
}

std::string revision_of(const Run& run) {
  const std::string& revision = run.context["revision"];
  return revision.empty() ? std::filesystem::path(run.path).filename().string() : revision;
}

Acceptances read_acceptances(const std::string& source) {
  const std::filesystem::path file = std::filesystem::path(source) / kAcceptedFile;
  Acceptances all;
  std::error_code ignored;
  if (!std::filesystem::exists(file, ignored)) return all;
  for_each_line(file, [&](std::string_view text, std::string_view reason) {
    const std::size_t gap = std::min(text.find_first_of(" \t"), text.size());
    const std::string_view cases = trim(text.substr(gap));
    if (cases.starts_with('[') && cases.find(']') + 1 == cases.size()) {
      throw UsageError(quote(cases) + " matches every name that has one of its letters; leave out the brackets");
    }
    all.push_back({std::string(text.substr(0, gap)), NameFilter(std::string(cases)),
                   reason.empty() ? "no reason given" : std::string(reason)});
  });
  return all;
}

}  // namespace layerbench::report
