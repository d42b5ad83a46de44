// Seeded simulations of whole reports. Each prints its rates, which docs/measured.md quotes.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "report/ab/rounds.h"

namespace layerbench::report {
namespace {

constexpr double kThreshold = 0.05;

// Standard deviations of log times.
struct Machine {
  double noise = 0.02;
  double unlikeness = 0;  // of the logarithms of the cases' noises
  double shared = 0;      // moves all cases of a run
  double spikes = 0;      // the share of times that are 30% to 100% too long
};

struct Design {
  std::size_t cases = 500;
  std::size_t before = 5;
  std::size_t after = 5;
  int reports = 1000;
};

class Simulation {
 public:
  Simulation(const Machine& machine, std::size_t cases, int seed) : machine_(machine), random_(seed) {
    for (std::size_t i = 0; i < cases; ++i) noises_.push_back(machine.noise * std::exp(machine.unlikeness * normal()));
  }

  // One run's log times. Every tenth case is slower by `ratio`.
  std::vector<double> run(double ratio) {
    const double shift = machine_.shared * normal();
    std::vector<double> logs;
    for (const double noise : noises_) {
      const double spike = uniform() < machine_.spikes ? std::log(1.3 + 0.7 * uniform()) : 0;
      logs.push_back(shift + noise * normal() + spike + (logs.size() % 10 == 0 ? std::log(ratio) : 0));
    }
    return logs;
  }

 private:
  double normal() { return normal_(random_); }
  double uniform() { return std::uniform_real_distribution()(random_); }

  Machine machine_;
  std::mt19937_64 random_;
  std::normal_distribution<> normal_;
  std::vector<double> noises_;
};

struct Rates {
  double false_alarms = 0;  // the share of reports that call an unchanged case slower or faster
  double found = 0;         // of the slowed cases
  double same = 0;          // of the unchanged ones
};

// Adds a report's verdicts, in the order of its cases.
void tally(const std::vector<Verdict>& verdicts, double ratio, int reports, Rates& rates) {
  const double slowed = ratio == 1 ? 0 : std::ceil(static_cast<double>(verdicts.size()) / 10);
  bool alarms = false;
  for (std::size_t i = 0; i < verdicts.size(); ++i) {
    if (ratio != 1 && i % 10 == 0) {
      rates.found += verdicts[i] == Verdict::slower ? 1 / slowed / reports : 0;
    } else {
      alarms = alarms || verdicts[i] == Verdict::slower || verdicts[i] == Verdict::faster;
      rates.same += verdicts[i] == Verdict::same ? 1 / (static_cast<double>(verdicts.size()) - slowed) / reports : 0;
    }
  }
  rates.false_alarms += alarms ? 1.0 / reports : 0;
}

Rates shown(const Rates& rates) {
  fmt::print("false alarms {:.2f}%, found {:.1f}%, same {:.1f}%\n", 100 * rates.false_alarms, 100 * rates.found,
             100 * rates.same);
  return rates;
}

Rates simulate_compare(const Machine& machine, const Design& design, double ratio = 1) {
  Rates rates;
  for (int report = 0; report < design.reports; ++report) {
    Simulation simulation(machine, design.cases, report);
    std::vector<Observations> cases(design.cases);
    for (std::size_t run = 0; run < design.before + design.after; ++run) {
      const bool is_new = run >= design.before;
      const std::vector<double> logs = simulation.run(is_new ? ratio : 1);
      for (std::size_t i = 0; i < logs.size(); ++i)
        (is_new ? cases[i].after : cases[i].before).push_back({run, logs[i]});
    }
    std::vector<Verdict> verdicts;
    for (const Estimate& estimate : estimate_unpaired(cases)) verdicts.push_back(judge(estimate, kThreshold));
    tally(verdicts, ratio, design.reports, rates);
  }
  return shown(rates);
}

TEST(CompareSimulation, FalseAlarmsStayUnderOnePercentOfReportsOf500Cases) {
  const Rates rates = simulate_compare({}, {.reports = 2000});
  EXPECT_LT(rates.false_alarms, 0.01);
  EXPECT_GT(rates.same, 0.9);
}

TEST(CompareSimulation, FindsTenPercentAtTwoPercentNoiseWithFiveRunsASide) {
  EXPECT_GE(simulate_compare({}, {.reports = 200}, 1.1).found, 0.95);
  for (const std::size_t cases : {1, 10, 50}) EXPECT_GE(simulate_compare({}, {cases}, 1.1).found, 0.95) << cases;
}

// Here the threshold is no help, and the statistics alone must hold the rate.
TEST(CompareSimulation, FalseAlarmsStayRareOnWorseMachines) {
  for (const Machine& machine : {Machine{.noise = 0.08}, Machine{.noise = 0.03, .unlikeness = 0.7},
                                 Machine{.shared = 0.08}, Machine{.spikes = 0.03}}) {
    EXPECT_LT(simulate_compare(machine, {}).false_alarms, 0.01);
  }
}

TEST(CompareSimulation, FalseAlarmsStayRareWithFewRunsOrCases) {
  const Machine machine{.noise = 0.04, .unlikeness = 0.3, .shared = 0.03};
  for (const Design& design : {Design{100, 7, 1}, Design{100, 2, 2}, Design{100, 2, 1}, Design{100, 1, 1},
                               Design{10, 3, 3, 5000}, Design{4, 5, 5, 5000}, Design{1, 5, 5, 5000}}) {
    EXPECT_LT(simulate_compare(machine, design).false_alarms, 0.01)
        << design.cases << " cases, " << design.before << " against " << design.after;
  }
}

TEST(CompareSimulation, FindsTwentyPercentInOneRunAfterSeven) {
  EXPECT_GE(simulate_compare({}, {500, 7, 1, 100}, 1.2).found, 0.95);
}

TEST(CompareSimulation, SpikesHideFewSlowdowns) {
  EXPECT_GE(simulate_compare({.spikes = 0.03}, {.reports = 100}, 1.15).found, 0.95);
}

TEST(CompareSimulation, FindsADoublingWithAnyNumberOfRuns) {
  for (const Design& design : {Design{500, 1, 1, 20}, Design{500, 2, 1, 20}, Design{2, 2, 1}, Design{10, 2, 2}}) {
    EXPECT_GE(simulate_compare({}, design, 2).found, 0.999);
  }
}

// Ten cases, with time for 40 rounds of all. Starting a run takes as long as two cases.
Rates simulate_ab(const Machine& machine, double ratio, int reports) {
  constexpr std::size_t kCases = 10;
  Rates rates;
  for (int report = 0; report < reports; ++report) {
    Simulation simulation(machine, kCases, report);
    std::size_t spent = 0;
    const auto launch = [&](double slowdown, const Strings& names) {
      const std::vector<double> logs = simulation.run(slowdown);
      Run run;
      for (std::size_t i = 0; i < kCases; ++i) {
        const std::string name = std::to_string(i);
        if (!names.empty() && std::find(names.begin(), names.end(), name) == names.end()) continue;
        run.results.push_back({.name = name, .seconds = std::exp(logs[i])});
      }
      spent += 2 + run.results.size();
      return run;
    };
    Sides sides{.paired = true};
    Strings open;
    do {
      sides.before.push_back(launch(1, open));
      sides.after.push_back(launch(ratio, open));
      open = next_cases(sides, {}, kThreshold);
    } while (!open.empty() && spent < 80 * (2 + kCases));
    std::vector<Verdict> verdicts(kCases);
    for (const CaseComparison& found : compare(sides, {}, kThreshold)) verdicts[std::stoi(found.name)] = found.verdict;
    tally(verdicts, ratio, reports, rates);
  }
  return shown(rates);
}

TEST(AbSimulation, RepeatedLooksKeepFalseAlarmsRareAndFindTenPercent) {
  const Machine shared_cores{.noise = 0.04, .unlikeness = 0.3, .shared = 0.02, .spikes = 0.05};
  EXPECT_LT(simulate_ab(shared_cores, 1, 500).false_alarms, 0.02);
  EXPECT_GE(simulate_ab(shared_cores, 1.1, 200).found, 0.9);
  EXPECT_LT(simulate_ab({.noise = 0.15}, 1, 200).false_alarms, 0.05);
}

}  // namespace
}  // namespace layerbench::report
