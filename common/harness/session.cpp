#include "common/harness/session.h"

#include "common/harness/counters.h"

namespace layerbench {
namespace {

Row named(Row row, const Case& spec, const Repetition& run = {}) {
  row.run_name = spec.name().append(kManualTime);
  row.family = spec.family().name;
  row.keys = spec.named_keys();
  row.case_index = run.case_index;
  row.repetition = run.repetition;
  return row;
}

Row row_without_time(const Outcome& outcome) {
  const bool skipped = outcome.status == Outcome::Status::skipped;
  return {.status = skipped ? Row::Status::skipped : Row::Status::failed, .message = outcome.message};
}

}  // namespace

Row measure_case(const Case& spec, const Harness& harness) {
  Row row;
  const Outcome outcome = harness.ranks.attempt([&] {
    PreparedCase prepared(spec, harness);
    row = measured_row(prepared.measure(), prepared.workload(), std::nullopt);
  });
  return named(outcome.done() ? std::move(row) : row_without_time(outcome), spec);
}

Row unmeasured_row(const std::vector<Case>& cases, const Repetition& run, const Outcome& outcome) {
  return named(row_without_time(outcome), cases[run.case_index], run);
}

std::vector<Repetition> schedule(std::size_t cases, int repetitions, std::optional<std::uint64_t> shuffle_seed) {
  std::vector<Repetition> runs;
  for (std::size_t index = 0; index < cases; ++index) runs.insert(runs.end(), repetitions, {index, 0});
  if (shuffle_seed) shuffle(runs, *shuffle_seed);
  std::vector<int> done(cases);
  for (Repetition& run : runs) run.repetition = done[run.case_index]++;
  return runs;
}

Session::Session(const std::vector<Case>& cases, const Harness& harness, Ceilings* ceilings, Baselines baselines)
    : cases_(cases),
      harness_(harness),
      renewing_(harness),
      ceilings_(ceilings),
      baselines_(std::move(baselines)),
      given_up_(cases.size()) {
  renewing_.renews_inputs = true;
  for (std::size_t index = 1; index < cases.size(); ++index) {
    if (cases[index].is_anothers() && cases[index].own().name() == cases[index - 1].own().name()) {
      baselines_[index] = baseline_of(index - 1);
    }
  }
}

void Session::resume(const std::vector<Row>& rows) {
  for (const Row& row : rows) {
    waiting_.emplace(row.case_index, row);
    given_up_[row.case_index] = row.status != Row::Status::measured;
  }
}

std::vector<Row> Session::waiting_rows() const {
  std::vector<Row> rows;
  for (const auto& [index, row] : waiting_) rows.push_back(named(row, cases_[index], {index, 0}));
  return rows;
}

std::size_t Session::baseline_of(std::size_t case_index) const {
  return baselines_.contains(case_index) ? baselines_.at(case_index) : case_index;
}

void Session::set_up(const Repetition& run) {
  const std::size_t baseline = baseline_of(run.case_index);
  const bool is_on_device = !loaded_.empty() && baseline_of(loaded_.back().case_index.value()) == baseline;
  if (is_on_device || is_cancelled_ || given_up_[run.case_index] || waiting_.contains(run.case_index)) return;
  tear_down();

  if (cases_[baseline].is_anothers()) loaded_.push_back({cases_[baseline].own()});
  for (std::size_t index = baseline; index < cases_.size() && baseline_of(index) == baseline; ++index) {
    loaded_.push_back({cases_[index], index});
  }
  // Ceilings are measured first, on an empty device.
  for (LoadedCase& each : loaded_) {
    if (ceilings_ != nullptr) each.roofline = ceilings_->roofline(Workload::of(each.spec));
  }
  // Ours is timed as the others are, for a fair race.
  const Harness& harness = loaded_.back().spec.is_anothers() ? renewing_ : harness_;
  for (LoadedCase& each : loaded_) {
    if (each.case_index && given_up_[*each.case_index]) continue;
    begin_turn(each);
    const Outcome outcome =
        harness_.ranks.attempt([&] { each.prepared = std::make_unique<PreparedCase>(each.spec, harness); });
    if (!outcome.done()) give_up(each, outcome);
  }
}

std::optional<Row> Session::measure(const Repetition& run) {
  while (!waiting_.contains(run.case_index)) {
    if (given_up_[run.case_index] || is_cancelled_) return std::nullopt;
    race_loaded();
  }
  suspect_ = kNobody;
  return named(std::move(waiting_.extract(waiting_.lower_bound(run.case_index)).mapped()), cases_[run.case_index], run);
}

void Session::begin_turn(const LoadedCase& each) {
  if (each.spec.is_anothers()) suspect_ = each.case_index.value();
}

void Session::race_loaded() {
  std::vector<LoadedCase*> racing;
  std::vector<PreparedCase*> prepared;
  for (LoadedCase& each : loaded_) {
    if (!each.prepared) continue;
    racing.push_back(&each);
    prepared.push_back(each.prepared.get());
  }
  LoadedCase* in_turn = racing.front();
  std::vector<Measurement> measurements;
  const Outcome outcome = harness_.ranks.attempt([&] {
    measurements = PreparedCase::measure_together(prepared, [&](std::size_t i) { begin_turn(*(in_turn = racing[i])); });
  });
  if (!outcome.done()) {
    // Another's kernel costs only its own row. The rest race again.
    for (LoadedCase* each : in_turn->spec.is_anothers() ? std::vector{in_turn} : racing) give_up(*each, outcome);
    return;
  }
  for (std::size_t i = 0; i < racing.size(); ++i) {
    const LoadedCase& each = *racing[i];
    if (!each.case_index) continue;
    Row row = measured_row(measurements[i], each.prepared->workload(), each.roofline);
    if (i > 0 && racing.front() == &loaded_.front()) {
      row.counters.push_back({each.spec.is_anothers() ? "speedup" : "speedup_over_original",
                              speedup_of(measurements[i], measurements.front())});
    }
    waiting_.emplace(*each.case_index, std::move(row));
  }
}

void Session::give_up(LoadedCase& each, const Outcome& outcome) {
  if (each.spec.is_anothers()) {
    waiting_.erase(*each.case_index);  // the times of its earlier repetitions
    try {
      harness_.device.synchronize();
    } catch (const std::runtime_error&) {
      on_lost_device_(outcome.message);
    }
  }
  each.prepared.reset();
  suspect_ = kNobody;
  if (!each.case_index) return;
  given_up_[*each.case_index] = true;
  waiting_.emplace(*each.case_index, unmeasured_row(cases_, {*each.case_index, 0}, outcome));
}

}  // namespace layerbench
