#include "bench/families.h"
#include "common/base/figures.h"
#include "common/base/fitted_table.h"
#include "common/base/folding.h"
#include "common/cases/suite.h"
#include "common/program/marks.h"
#include "common/program/sections.h"
#include "tests/support/unit.h"

namespace layerbench {
namespace {

using testing::ElementsAre;

TEST(Folding, BreaksAtSpacesThenAtSlashesThenAnywhere) {
  EXPECT_THAT(pieces_of("one two a/b three", 9), ElementsAre("one two", "a/b three"));
  EXPECT_THAT(pieces_of("in Gemm/m:1024/n:1024", 12), ElementsAre("in Gemm/", "m:1024/", "n:1024"));
  EXPECT_THAT(pieces_of("µµµµµ日本", 3), ElementsAre("µµµ", "µµ", "日", "本"));
  EXPECT_EQ(folded("  - one two three\nfour\n", 11), "  - one two\n    three\nfour\n");
  EXPECT_EQ(width_of("\x1b[31mµs\x1b[0m"), 2);
}

TEST(Figures, HaveAFittingUnit) {
  EXPECT_EQ(duration_text(0.723956), "724 ms");
  EXPECT_EQ(with_prefix(999'999), "1.00 M");
  EXPECT_EQ(size_text(3 * kMiB) + size_text(1536), "3M1536");
  EXPECT_EQ(bar(0.375, 4) + bar(7, 2) + bar(NAN, 1), "█▌  ██ ");
}

TEST(FittedTable, GivesWayOnlyAsFarAsItMust) {
  const std::vector<TextColumn> columns{{.holds_cases = true}, {true}, {.is_right = true, .is_optional = true}, {}};
  const std::vector<Strings> rows{{"case", "time", "rate", "note"},
                                  {"Gemm/m:1/layout:mk_nk/dtype:fp32", "1", "10", "a rather long note on the row"},
                                  {"Copy/rows:1", "2", "20", ""},
                                  {"Gemm/m:2/layout:mk_nk/dtype:fp32", "3", "30", ""}};
  EXPECT_EQ(fitted_table(columns, rows, 80), join(aligned(columns, rows), ""));
  EXPECT_EQ(fitted_table(columns, rows, 34),
            "case   time  rate\n"
            "Gemm/layout:mk_nk/dtype:fp32\n"
            "  m:1     1    10\n"
            "    a rather long note on the row\n"
            "  m:2     3    30\n"
            "Copy/rows:1\n"
            "          2    20\n");
  EXPECT_THAT(fitted_table(columns, rows, 30), testing::Not(testing::HasSubstr("rate")));
}

Strings headings_of(const std::string& pattern, std::size_t room) {
  static const Families families = layerbench_program().families;
  const std::vector<Case> cases = expand({{pattern, ""}}, families, {Backend::cpu});
  std::vector<const Case*> list(cases.size());
  std::ranges::transform(cases, list.begin(), [](const Case& spec) { return &spec; });
  Strings headings;
  for (const Section& section : sections_of(list, room)) headings.push_back(section.heading());
  return headings;
}

TEST(Sections, HaveTheCommonKeysAsTheirHeadingAndSplitWhereTheOthersDoNotFit) {
  const std::string sweep = "Gemm/m:1K,2K/n:1,2/k:1536/epilogue:none,bias";
  EXPECT_THAT(headings_of(sweep, 40), ElementsAre("Gemm/k:1536/layout:mk_nk/dtype:fp32"));
  EXPECT_THAT(headings_of(sweep, 14),
              ElementsAre("Gemm/m:1K/k:1536/layout:mk_nk/dtype:fp32", "Gemm/m:2K/k:1536/layout:mk_nk/dtype:fp32"));
  EXPECT_EQ(headings_of(sweep, 0).size(), 8);
  EXPECT_EQ(headings_of("Layer/model:gpt2,llama2-7b", 80).size(), 2);
}

TEST(Marks, ExplainEachCaveatAndRemarkOnce) {
  Marks marks;
  const Row row{.remarks = {{"kernel"}, {"in other words", "", true}}, .caveats = {"throttled", "disturbed"}};
  EXPECT_EQ(marks.of(row), "!# a");
  EXPECT_EQ(marks.of({.remarks = {{"other"}, {"kernel"}}}), "b,a");
  EXPECT_THAT(split(marks.legend(0), '\n'),
              ElementsAre(testing::StartsWith("  !  disturbed"), testing::StartsWith("  #  throttled"), "  a  kernel",
                          "  b  other", ""));
  for (char letter = 'c'; letter <= 'z'; ++letter) marks.of({.remarks = {{std::string(1, letter)}}});
  EXPECT_EQ(marks.of({.remarks = {{"the 27th"}}}), "aa");
}

}  // namespace
}  // namespace layerbench
