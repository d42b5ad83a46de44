#include <cmath>

#include "common/base/json_document.h"
#include "common/base/text_file.h"
#include "common/harness/counters.h"
#include "common/results/recorder.h"
#include "tests/support/unit.h"

namespace layerbench {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

Context some_context(int repetitions = 1) {
  return {.backend = "cpu",
          .ranks = {{"host", "device", "cpu", 2}},
          .repetitions = repetitions,
          .versions = {{"google_benchmark", "1"}}};
}

Row some_row(double seconds, std::vector<Counter> counters = {}) {
  return {.run_name = "Case/manual_time", .iterations = 3, .seconds = seconds, .counters = std::move(counters)};
}

TEST(Counters, FollowFromTheSamples) {
  Measurement measurement{.clock = Clock{1400, true}};
  for (const double seconds : {1.0, 5.0, 2.0, 4.0, 3.0}) {
    measurement.series.add({{seconds / 2, seconds, seconds / 1.5}});
  }
  Workload workload;
  workload.add({.cost = {6'000'000'000'000, 3'000'000'000}});
  workload.set_link({12'000'000'000, 1.5});
  const Row row = measured_row(measurement, workload, Roofline{1.5});
  EXPECT_EQ(row.seconds, 3);
  const std::map<std::string, double> expected{{"flop_count", 6e12}, {"bytes_moved", 3e9},     {"TFLOP/s", 2},
                                               {"GB/s", 1},          {"min_us", 1e6},          {"mean_us", 3e6},
                                               {"p95_us", 4.8e6},    {"noise_pct", 200.0 / 3}, {"samples", 5},
                                               {"verified", 1},      {"roofline_pct", 50},     {"slowest_rank", 1},
                                               {"skew_pct", 100},    {"sm_clock_mhz", 1400},   {"throttled", 1},
                                               {"algbw_GB/s", 4},    {"busbw_GB/s", 6},        {"disturbed", 0}};
  EXPECT_EQ(row.counters.size(), expected.size());
  for (const auto& [name, value] : expected) EXPECT_DOUBLE_EQ(row.counter(name).value_or(-1), value) << name;
}

TEST(Counters, ARateWellAboveTheCeilingsIsFlagged) {
  Measurement measurement;
  measurement.series.add({{1.0}});
  EXPECT_EQ(measured_row(measurement, Workload(), Roofline{1.05}).label(), "");
  EXPECT_THAT(measured_row(measurement, Workload(), Roofline{1.14}).label(), HasSubstr("above the ceilings"));
}

TEST(Counters, OverlapIsTheShareOfTheExposedTimeThatIsHiddenAndCanBeALoss) {
  const auto row = [](double fused, double sequential, int ranks = 2) {
    Workload workload;
    workload.add({.group = GroupShape{ranks}});
    Measurement measurement{.baselines = {{}, {}}};
    measurement.series.add({{fused}});
    measurement.baselines[0].add({{sequential}});
    measurement.baselines[1].add({{10}});
    return measured_row(measurement, workload, std::nullopt);
  };
  EXPECT_EQ(row(12, 18).counter("speedup"), 1.5);
  EXPECT_EQ(row(12, 18).counter("overlap_pct"), 75);
  EXPECT_EQ(row(16, 12).counter("speedup"), 0.75);
  EXPECT_EQ(row(16, 12).counter("overlap_pct"), -200);
  EXPECT_EQ(row(16, 9).counter("overlap_pct"), std::nullopt);
  EXPECT_EQ(row(12, 18, 1).counter("overlap_pct"), std::nullopt);
  EXPECT_THAT(row(16, 9).label(), HasSubstr("no overlap_pct"));
}

TEST(Aggregates, AreGoogleBenchmarksWithoutItsNaN) {
  const auto row = [](double seconds, Index rank) {
    return some_row(seconds, {{"zero", 0.0}, {"verified", Index{1}}, {"slowest_rank", rank}});
  };
  const std::vector<Row> rows = aggregates_of({row(1, 3), row(2, 0), row(6, 3)});
  ASSERT_EQ(rows.size(), 4);
  EXPECT_EQ(rows[0].seconds, 3);
  EXPECT_EQ(rows[0].counter("slowest_rank"), 3);
  EXPECT_EQ(rows[1].name(), "Case/manual_time_median");
  EXPECT_EQ(rows[1].seconds, 2);
  EXPECT_DOUBLE_EQ(rows[2].seconds, std::sqrt(7));
  EXPECT_DOUBLE_EQ(rows[3].in_unit(rows[3].seconds, {}), std::sqrt(7) / 3);
  EXPECT_EQ(rows[3].counter("zero"), 0);
  EXPECT_EQ(rows[0].counter("verified"), 1);
  EXPECT_EQ(rows[2].counter("verified"), std::nullopt);

  const auto won_by = [](const char* winner, const char* figures) {
    return Row{.remarks = {{winner, figures}, {"c (d); e"}}};
  };
  EXPECT_EQ(won_by("a", "2x").label(), "a (2x); c (d); e");
  EXPECT_EQ(aggregates_of({won_by("a", "2x"), won_by("b", "3x"), won_by("a", "4x")})[0].label(), "a; c (d); e; b");
}

TEST(Json, StaysStrictAndExact) {
  Context context = some_context();
  context.notes = "\"quoted\"\n\xff";
  const Index odd = (Index{1} << 60) + 1;
  const std::string file = to_json(context, {some_row(2e-3, {{"flop_count", odd}, {"rate", INFINITY}})}, {"ms", 1e3});
  EXPECT_EQ(JsonDocument().parse(file.c_str()).error, nullptr);
  EXPECT_THAT(file, HasSubstr("\n      \"real_time\": 2.0,\n"));
  EXPECT_THAT(file, HasSubstr("\"flop_count\": 1152921504606846977\n"));
  EXPECT_THAT(file, testing::Not(HasSubstr("rate")));
  EXPECT_THAT(file, HasSubstr("\n    \"notes\": \"\\\"quoted\\\"\\n\xef\xbf\xbd\",\n"));
}

TEST(Csv, HasEveryCounterAndNoFormula) {
  const Row failed{.run_name = "Bad", .status = Row::Status::failed, .message = "=1+\"1\""};
  const std::string csv = to_csv({some_row(1e-6, {{"a", 1.5}}), failed, some_row(2e-6, {{"b", Index{7}}})}, {});
  EXPECT_THAT(
      split(csv, '\n'),
      testing::ElementsAre(testing::EndsWith(R"(skip_message,"a","b")"), R"("Case/manual_time",3,1,0,us,,,,,,,,1.5,)",
                           R"("Bad",,,,,,,,true,"'=1+""1""",,,,)", R"("Case/manual_time",3,2,0,us,,,,,,,,,7)", ""));
}

TEST(Text, ReachesNeitherATerminalNorACellAsControlsOrInvalidBytes) {
  const std::string text = "\x1b\xff\xc2\x9b\xe2\x80\xa8\xe2\x82 \xc2\xb5s\n";
  EXPECT_EQ(printable(text), "\\x1b\\xff\\u009b\\u2028\\xe2\\x82 \xc2\xb5s\\n");
  EXPECT_THAT(to_csv({Row{.run_name = text}}, {}), HasSubstr("\"\\x1b\\xff\\u009b\\u2028\\xe2\\x82 \xc2\xb5s\n\""));
}

TEST(Table, AlignsRowsUnderTheirTitles) {
  Context context = some_context();
  context.notes = "red\x1b[31m";
  Table table(context, {.longest_name = 18});
  EXPECT_THAT(table.header(context), HasSubstr("Notes:    red\\x1b[31m\n"));
  EXPECT_THAT(table.header(context),
              HasSubstr("\nCase                       Time     Noise   TFLOP/s      GB/s  Roofline\n"));
  EXPECT_EQ(table.line(some_row(12.3456e-6, {{"noise_pct", 0.25}, {"TFLOP/s", 0.0123456}, {"GB/s", 1.0}})),
            "Case/manual_time       12.35 us      0.2%   0.01235     1.000         -\n");
}

TEST(OutputFile, IsRefusedEarlyAndLeavesNothingBehind) {
  const TemporaryFolder folder;
  EXPECT_THAT(refusal([&] { OutputFile{folder.path() + "/no/file"}; }), HasSubstr("No such file"));
  EXPECT_THAT(refusal([&] { OutputFile{folder.path()}; }), HasSubstr("Is a directory"));
  const OutputFile unwritten(folder.path() + "/new.json");
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST(OutputFile, ReplacesTheFileBehindALinkAndKeepsItsMode) {
  const TemporaryFolder folder;
  const std::string path = folder.write("runs/1.json", "old");
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("runs/1.json", folder.path() + "/latest.json");
  std::ifstream early_reader(path);

  const OutputFile file(folder.path() + "/latest.json");
  EXPECT_EQ(read_first_line(path), "old");
  file.write("new");
  EXPECT_EQ(read_first_line(path), "new");
  EXPECT_EQ(early_reader.get(), 'o');
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

// How many rows are written in all, where saving one takes 20 us.
std::size_t rows_saved(std::size_t rows, std::chrono::microseconds each_case) {
  SavePacing pacing;
  SavePacing::Clock::time_point now;
  std::size_t saved = 0;
  for (std::size_t row = 1; row <= rows; ++row) {
    now += each_case;
    if (!pacing.is_due(now, row)) continue;
    const std::chrono::microseconds took(20 * row);
    pacing.saved(now, took, row);
    now += took;
    saved += row;
  }
  return saved;
}

TEST(SavePacing, SavesEveryRowOfOrdinaryCasesAndStaysLinearForQuickOnes) {
  EXPECT_EQ(rows_saved(1000, std::chrono::seconds(1)), 1000 * 1001 / 2);
  EXPECT_EQ(rows_saved(8, {}), 8 * 9 / 2);
  for (const std::size_t rows : {100, 1000, 100'000})
    EXPECT_LT(rows_saved(rows, std::chrono::milliseconds(1)), 12 * rows);
}

TEST(SavePacing, OneStallOfTheDiskPutsNoSaveOff) {
  SavePacing pacing;
  const SavePacing::Clock::time_point start;
  for (const int took : {1, 1, 5000}) pacing.saved(start, std::chrono::milliseconds(took), 100);
  EXPECT_FALSE(pacing.is_due(start + std::chrono::milliseconds(5018), 101));
  EXPECT_TRUE(pacing.is_due(start + std::chrono::milliseconds(5019), 101));

  pacing.give_up();
  EXPECT_FALSE(pacing.is_due(start + std::chrono::hours(1000), 1000));
}

TEST(Recorder, AggregatesOnlyKeepsTheRowsOfAnUnfinishedCase) {
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/out.json";
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> display(std::tmpfile(), std::fclose);
  Recorder recorder(some_context(2), {.file = path, .file_aggregates_only = true}, display.get());
  for (const std::size_t index : {1, 0, 0}) recorder.add({.run_name = std::to_string(index), .case_index = index});
  recorder.finish(false);

  JsonDocument file;
  ASSERT_EQ(file.parse(read_text_file(path, kMiB).c_str()).error, nullptr);
  Strings names;
  for (const auto& row : member_at(file, "benchmarks").GetArray()) names.emplace_back(text_at(row, "name"));
  EXPECT_THAT(names, testing::ElementsAre("0_mean", "0_median", "0_stddev", "0_cv", "1"));
  EXPECT_TRUE(member_at(member_at(file, "context"), "complete").IsFalse());
}

}  // namespace
}  // namespace layerbench
