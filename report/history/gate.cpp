#include "report/history/gate.h"

#include <fmt/core.h>

#include "report/history/standing.h"

namespace layerbench::report {
namespace {

std::vector<Regression> slowdowns_of(const MachineHistory& machine, const CaseHistory& history) {
  std::vector<Regression> found;
  const auto add = [&](const Change& change, Index run, const char* note, bool is_unconfirmed = false) {
    if (change.standing != Standing::open && change.standing != Standing::accepted) return;
    found.push_back(
        {Verdict::slower, machine.name, history.name, revision_of(*machine.runs[run]), change, is_unconfirmed, note});
    if (change.standing == Standing::accepted) found.back().reason = change.reason;
  };
  for (const Change& step : history.steps) add(step, step.run, "");
  if (history.drift) add(*history.drift, history.levels.levels.back().first, "it drifted");
  if (history.unconfirmed) add(*history.unconfirmed, history.unconfirmed->run, "unconfirmed", true);
  return found;
}

// Nothing if the latest run measured it, or if no run ever did and it doesn't fail.
std::optional<Regression> absence_of(const MachineHistory& machine, const CaseHistory& history,
                                     const Acceptances& acceptances) {
  const Result* latest = history.last() + 1 == std::ssize(machine.runs) ? history.results.back() : nullptr;
  if (latest != nullptr && latest->measured()) return std::nullopt;
  Index since = history.first;
  for (Index i = 0; i < std::ssize(history.results); ++i) {
    if (history.results[i] != nullptr && history.results[i]->measured()) since = history.first + i + 1;
  }
  Regression found{Verdict::broken, machine.name, history.name, revision_of(*machine.runs[since])};
  if (latest != nullptr && latest->status == Result::Status::failed) {
    found.note = "fails: " + latest->message;
    return found;
  }
  if (since == history.first) return std::nullopt;
  found.verdict = Verdict::missing;
  found.note = latest == nullptr ? "not run" : "skipped: " + latest->message;
  found.reason = reason_for(machine, history, since - 1, since, acceptances);
  return found;
}

void add_regressions(Page& page, const std::vector<Regression>& regressions) {
  std::vector<Strings> rows;
  for (const Regression& one : regressions) {
    const std::optional<Change>& change = one.slowdown;
    rows.push_back({name_of(one.verdict), short_name(one.name), one.machine, one.revision,
                    change ? duration_text(change->before) : "",
                    change ? duration_text(change->before * change->ratio) : "",
                    change ? change_text(change->ratio) : "", one.reason ? "accepted: " + *one.reason : one.note});
  }
  page.table({{"verdict"},
              {"case", Column::name},
              {"machine"},
              {"revision", Column::code},
              {"before", Column::number},
              {"after", Column::number},
              {"time", Column::number},
              {"note"}},
             rows);
}

std::string regressions_json(const std::vector<Regression>& regressions) {
  Strings items;
  for (const Regression& one : regressions) {
    items.push_back(json_object({{"name", json_string(one.name)},
                                 {"machine", json_string(one.machine)},
                                 {"verdict", json_string(name_of(one.verdict))},
                                 {"revision", json_string(one.revision)},
                                 {"ratio", one.slowdown ? json_number(one.slowdown->ratio) : "null"},
                                 {"unconfirmed", one.is_unconfirmed ? "true" : "false"},
                                 {"note", json_string(one.reason.value_or(one.note))}}));
  }
  return json_list(items);
}

}  // namespace

Gate::Gate(const std::vector<MachineHistory>& machines, const std::vector<Unjudged>& lost,
           const Acceptances& acceptances, const std::set<Verdict>& fail_on) {
  for (const Unjudged& file : lost) unjudged_.push_back(file.why);
  for (const MachineHistory& machine : machines) {
    // Later runs make up for an earlier one that died.
    if (ended_early(machine.runs.back()->context)) unjudged_.push_back(unfinished_text(*machine.runs.back()));
    for (const CaseHistory& history : machine.cases) {
      std::vector<Regression> found = slowdowns_of(machine, history);
      if (std::optional<Regression> absence = absence_of(machine, history, acceptances)) {
        // A case that was given up is no longer slow.
        if (absence->reason) found.clear();
        found.push_back(*absence);
      }
      std::erase_if(found, [&](const Regression& one) { return !fail_on.contains(one.verdict); });
      for (Regression& one : found) (one.reason ? accepted_ : open_).push_back(std::move(one));
    }
  }
}

void Gate::add_to(Page& page) const {
  page.heading(fmt::format("{}: {} open, {} accepted", passes() ? "Passed" : "FAILED",
                           counted(open_.size(), "regression"), accepted_.size()));
  add_regressions(page, open_);
  for (const std::string& why : unjudged_) page.paragraph(not_judged(why));
  for (const Regression& one : open_) {
    if (one.verdict == Verdict::broken) continue;
    page.paragraph(
        fmt::format("To accept all steps at that revision, add a line to {}: {} # why", kAcceptedFile, one.revision));
    page.paragraph(fmt::format("A regular expression accepts only some cases: {} ^{}/ # why", one.revision,
                               split(one.name, '/').front()));
    break;
  }
  add_regressions(page, accepted_);
}

JsonMembers Gate::json() const {
  return {{"passed", passes() ? "true" : "false"},
          {"open", regressions_json(open_)},
          {"accepted", regressions_json(accepted_)},
          {"unjudged", json_strings(unjudged_)}};
}

}  // namespace layerbench::report
