#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "common/harness/ceilings.h"
#include "common/harness/prepared_case.h"
#include "common/results/row.h"

namespace layerbench {

// One repetition of one case.
struct Repetition {
  std::size_t case_index;
  int repetition;

  bool operator==(const Repetition&) const = default;
};

// Each case's repetitions in a row, or with a seed all of them shuffled.
std::vector<Repetition> schedule(std::size_t cases, int repetitions, std::optional<std::uint64_t> shuffle_seed);

// Prepares, checks and times one case, for code that chooses its next case by the last one's row. All ranks call it,
// outside of any attempt.
Row measure_case(const Case& spec, const Harness& harness);

// The row of a run that was skipped or failed.
Row unmeasured_row(const std::vector<Case>& cases, const Repetition& run, const Outcome& outcome);

// The index of each candidate, and of the case that it is measured against. Rivals follow their baseline directly.
using Baselines = std::map<std::size_t, std::size_t>;

// Takes all ranks through a list of cases. One at a time is on the device, with its candidates if it has any.
// Cases that follow each other and differ only in `impl` are raced too, against `own` even if that is not among them.
class Session {
 public:
  // Without `ceilings`, rows have no share of the roofline.
  Session(const std::vector<Case>& cases, const Harness& harness, Ceilings* ceilings, Baselines baselines);

  // Rows from before a restart, which it gives again in place of measuring.
  void resume(const std::vector<Row>& rows);

  // Those that have been measured and not yet asked for.
  std::vector<Row> waiting_rows() const;

  // For any thread: the case whose kernel is to blame for a crash now, if that is not one of ours.
  std::optional<std::size_t> suspect() const {
    const std::size_t index = suspect_;
    return index == kNobody ? std::nullopt : std::optional(index);
  }

  // From any thread: there are no further rows.
  void cancel() { is_cancelled_ = true; }
  bool is_cancelled() const { return is_cancelled_; }

  // After an illegal access, a GPU refuses all further work of the process. `act` gets the error, and need not return.
  void on_lost_device(std::function<void(const std::string&)> act) { on_lost_device_ = std::move(act); }

  // Prepares and checks the case, unless it is on the device already or its row is waiting.
  void set_up(const Repetition& run);

  // A skipped or failed case gives one row, and nothing for its further repetitions.
  std::optional<Row> measure(const Repetition& run);

  // Takes the last case off the device.
  void tear_down() { loaded_.clear(); }

 private:
  static constexpr std::size_t kNobody = SIZE_MAX;

  struct LoadedCase {
    Case spec;
    std::optional<std::size_t> case_index;  // none for a baseline that gets no row
    std::optional<Roofline> roofline;
    std::unique_ptr<PreparedCase> prepared;
  };

  std::size_t baseline_of(std::size_t case_index) const;
  void race_loaded();
  void begin_turn(const LoadedCase& each);
  void give_up(LoadedCase& each, const Outcome& outcome);

  const std::vector<Case>& cases_;
  const Harness& harness_;
  Harness renewing_;
  Ceilings* ceilings_;
  Baselines baselines_;
  std::vector<bool> given_up_;
  std::vector<LoadedCase> loaded_;           // a baseline, then its candidates
  std::multimap<std::size_t, Row> waiting_;  // by case: a race has rows for all its cases
  std::atomic<bool> is_cancelled_ = false;
  std::atomic<std::size_t> suspect_ = kNobody;
  std::function<void(const std::string&)> on_lost_device_ = [](const std::string&) {};
};

}  // namespace layerbench
