#include "bench/families.h"
#include "common/cases/filter.h"
#include "common/cases/mesh.h"
#include "common/cases/suite.h"
#include "tests/support/unit.h"

namespace layerbench {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<Case> cases_of(const std::vector<PatternSource>& sources, Backend backend = Backend::cpu) {
  static const Families families = layerbench_program().families;
  return expand(sources, families, {backend});
}

Strings names_of(const std::vector<Case>& cases) {
  Strings names;
  for (const Case& spec : cases) names.push_back(spec.name());
  return names;
}

Strings names(const std::string& pattern, Backend backend = Backend::cpu) {
  return names_of(cases_of({{pattern, "here"}}, backend));
}

TEST(Pattern, NamesAreCanonical) {
  EXPECT_THAT(names("gemm/DTYPE:BFloat16/k:1k/ n : 2M /m:1G/"),
              ElementsAre("Gemm/m:1073741824/n:2097152/k:1024/layout:mk_nk/dtype:bf16"));
  EXPECT_THAT(names("Dropout/rows:1/cols:2/p:.50"), ElementsAre("Dropout/rows:1/cols:2/p:0.5/dtype:fp32"));
  EXPECT_THAT(names("Dropout/rows:1/cols:2", Backend::cuda), ElementsAre("Dropout/rows:1/cols:2/p:0.1/dtype:bf16"));
}

TEST(Pattern, OptionsAreNamedOnlyAwayFromTheirDefaults) {
  EXPECT_THAT(names("Softmax/batch:1/rows:2/cols:3/mask:causal/cache:cold/launch:stream"),
              ElementsAre("Softmax/batch:1/rows:2/cols:3/dtype:fp32"));
  EXPECT_THAT(names("Gemm/launch:graph/cache:warm/algo:tuned/epilogue:bias/m:1/n:2/k:3"),
              ElementsAre("Gemm/m:1/n:2/k:3/layout:mk_nk/epilogue:bias/algo:tuned/dtype:fp32/cache:warm/launch:graph"));
  EXPECT_THAT(names("Spin/us:1/cache:warm,cold"), ElementsAre("Spin/us:1", "Spin/us:1/cache:cold"));
  EXPECT_THAT(names("Layer/model:gpt2/part:FFN/hidden:768/ffn:3072,64"),
              ElementsAre("Layer/model:gpt2/part:FFN/batch:1/seq:128/dtype:fp32/tp:1",
                          "Layer/model:gpt2/part:FFN/batch:1/seq:128/ffn:64/dtype:fp32/tp:1"));
}

TEST(Pattern, ListsAndRangesAreInclusiveAndEachCaseRunsOnce) {
  EXPECT_THAT(names("Spin/us:2..8+3,1K..4Kx2,5"),
              ElementsAre("Spin/us:2", "Spin/us:5", "Spin/us:8", "Spin/us:1024", "Spin/us:2048", "Spin/us:4096"));
  EXPECT_EQ(names("Gemm/m:1536..6144+64/n:256..8192x2/k:1").size(), 73 * 6);
  EXPECT_EQ(names("Layer/model:gpt2").size(), 17);
}

TEST(Pattern, AKeyCanFollowAnother) {
  EXPECT_EQ(names("Gemm/k:=2*n/n:= M /m:3,5"),
            (Strings{names("Gemm/m:3/n:3/k:6").at(0), names("Gemm/m:5/n:5/k:10").at(0)}));
  EXPECT_EQ(names("Copy/rows:3/cols:=rows,rows*1K"), names("Copy/rows:3/cols:3,3K"));
  EXPECT_EQ(names("Layer/model:gpt2/part:FFN/batch:=seq"), names("Layer/model:gpt2/part:FFN/batch:128"));
}

TEST(Pattern, RowNamesCanBePastedBack) {
  for (const char* suffix : {"/manual_time", "/manual_time_median", "/manual_time_cv"}) {
    EXPECT_THAT(names(std::string("Spin/us:3") + suffix), ElementsAre("Spin/us:3"));
  }
}

TEST(Pattern, EachMistakeIsNamed) {
  const std::map<std::string, std::string> messages{
      {"Gem/m:1", "here: unknown family 'Gem'; did you mean 'Gemm'?"},
      {"Copy/row:1", "unknown Copy key 'row'; did you mean 'rows'?"},
      {"Copy/rows:1/cols:1/dtype:bf61", "unknown dtype 'bf61'; did you mean 'bf16'?"},
      {"Gemm/n:1", "Gemm needs a value for m, k"},
      {"Spin/us", "'us' is not of the form key:value"},
      {"Spin/us:", "lacks a value"},
      {"Spin/us:1/us:2", "us is given twice"},
      {"Gemm/m:=n/n:=m/k:1", "follows itself"},
      {"Gemm/m:1/n:=4/k:1", "must name a key, as in n:=m,4*m, and '4' doesn't"},
      {"Gemm/m:1/n:=/k:1", "must name a key"},
      {"Gemm/m:1/n:=0*m/k:1", "the factor of n '0' must be at least 1"},
      {"Gemm/m:1/n:=m*k/k:1", "the factor of n 'm' is not a whole number"},
      {"Gemm/m:1/n:=dtype/k:1", "only sizes can be tied, and dtype is none"},
      {"Gemm/m:4G/n:=4G*m/k:1", "overflow"},
      {"Layer/model:gpt2/ffn:=4*hidden", "ffn follows hidden, which needs a value"},
      {"Spin/us:0", "us '0' must be at least 1"},
      {"Spin/us:-4", "us '-4' must be at least 1"},
      {"Spin/us:1.5", "is not a whole number"},
      {"Spin/us:1G", "the limit is 60000000"},
      {"Spin/us:4,096", "thousands separator"},
      {"Copy/cols:1/rows:99999999999999999999", "is too large"},
      {"Copy/cols:1/rows:17179869184G", "is too large"},
      {"Spin/us:1..9", "needs a step"},
      {"Spin/us:9..1+1", "ends before it starts"},
      {"Spin/us:1..9+0", "must be at least 1"},
      {"Spin/us:1..9x1", "a factor of at least 2"},
      {"Copy/cols:1/rows:1..1G+1", "limited to 100000 cases"},
      {"Gemm/m:1..99+1/n:1..99+1/k:1..99+1", "970299 cases; a run is limited to 100000"},
      {"Dropout/rows:1/cols:1/p:1", "is not a probability"},
      {"Dropout/rows:1/cols:1/p:0.1..0.5+0.1", "takes a list, but no range"},
      {"Dropout/rows:1/cols:1/p:nan", "is not a probability"},
  };
  for (const auto& entry : messages) EXPECT_THAT(refusal([&] { names(entry.first); }), HasSubstr(entry.second));
}

TEST(Pattern, TheLimitIsOnAllPatternsTogether) {
  EXPECT_EQ(names("Spin/us:1..100000+1").size(), kMaxCases);
  EXPECT_THAT(refusal([] {
                cases_of({{"Spin/us:1..100000+1", "a"}, {"Spin/us:1M", "b"}});
              }),
              HasSubstr("b: this makes 100001"));
}

TEST(Groups, OfTensorParallelismStayWithinUnevenNodes) {
  static const Families families = layerbench_program().families;
  const auto on = [](const std::vector<int>& nodes) {
    const Launch launch{Backend::cpu, nodes};
    const Case spec = expand({{"ParallelFFN/batch:1/seq:24/hidden:24", ""}}, families, launch).front();
    return spec.text("tp") + " on " + spec.text("nodes") + launch_mismatch(spec, launch);
  };
  EXPECT_EQ(on({0, 0, 0, 3, 3, 3}), "3 on 1");
  EXPECT_EQ(on({0, 0, 0, 0, 4, 4}), "2 on 1");
  EXPECT_EQ(on({0, 0, 0, 3}), "1 on 1");
  EXPECT_EQ(on({0, 0, 2, 3}), "1 on 1");
}

TEST(Groups, FollowFromTheLaunch) {
  static const Families families = layerbench_program().families;
  const Launch two_nodes{Backend::cpu, {0, 0, 0, 0, 4, 4, 4, 4}};
  const auto on_two_nodes = [&](const std::string& keys) {
    const Case spec = expand({{"AllReduce/size:8" + keys, ""}}, families, two_nodes).front();
    return spec.name().substr(std::size("AllReduce/size:8/dtype:fp32")) + " " + launch_mismatch(spec, two_nodes);
  };
  EXPECT_EQ(on_two_nodes(""), "ranks:8/nodes:2 ");
  EXPECT_EQ(on_two_nodes("/ranks:4"), "ranks:4/groups:2 ");
  EXPECT_EQ(on_two_nodes("/ranks:2/stride:4"), "ranks:2/stride:4/groups:4/nodes:2 ");
  EXPECT_THAT(on_two_nodes("/ranks:3"), HasSubstr("needs 3 ranks and has 8"));
  EXPECT_THAT(on_two_nodes("/ranks:3"), HasSubstr("to use all 2 nodes, give groups of a size that divides 8"));
  EXPECT_THAT(on_two_nodes("/ranks:8/stride:2"), HasSubstr("8 ranks make groups of 4"));
  EXPECT_THAT(on_two_nodes("/ranks:4/groups:1"), HasSubstr("mpirun -n 4"));
  EXPECT_THAT(on_two_nodes("/ranks:8/nodes:1"), HasSubstr("span 1 nodes, and here they span 2"));
  EXPECT_THAT(on_two_nodes("/ranks:4/manual_time"), HasSubstr("needs 4 ranks and has 8 (groups:1 of 4)"));
  EXPECT_THAT(on_two_nodes("/ranks:8/manual_time"), HasSubstr("span 1 nodes"));
  EXPECT_THAT(on_two_nodes("/ranks:1"), HasSubstr("at least 2"));
}

TEST(Groups, AStrideMakesRails) {
  const GroupShape rails{.size = 2, .stride = 4};
  EXPECT_EQ(rails.index_of(13), 1);
  EXPECT_EQ(rails.member(13, 0), 9);
  EXPECT_EQ(rails.member(2, 1), 6);
}

TEST(Suite, FilesHaveCommentsAndNameTheirBadLine) {
  const TemporaryFolder folder;
  const auto read = [&](const std::string& text) {
    return names_of(cases_of(read_suite(folder.write("s.txt", text), {}, Backend::cpu)));
  };
  EXPECT_THAT(read("# title\r\n\r\n\tSpin/us:1  # why\r\n \"Spin/us:2/manual_time\",\r\nSpin/us:3"),
              ElementsAre("Spin/us:1", "Spin/us:2", "Spin/us:3"));
  EXPECT_THAT(refusal([&] { read("Spin/us:1\n\nSpin/ux:1\n"); }), HasSubstr("s.txt:3: unknown Spin key 'ux'"));
  EXPECT_THAT(refusal([&] { read("# nothing\n"); }), HasSubstr("has no patterns"));
}

TEST(Suite, ABuiltInOneMayAddCasesOnCuda) {
  const Suites suites{{"quick", "Spin/us:1"}, {"quick.cuda", "Spin/us:2"}};
  EXPECT_EQ(read_suite("Quick", suites, Backend::cpu).size(), 1);
  EXPECT_EQ(read_suite("quick", suites, Backend::cuda).size(), 2);
  EXPECT_THAT(refusal([&] { read_suite("qiuck", suites, Backend::cpu); }), HasSubstr("did you mean 'quick'?"));
}

TEST(Filter, FollowsGoogleBenchmarkThenIgnoresCase) {
  const std::vector<Case> cases = cases_of({{"Spin/us:1,12", ""}, {"Layer/model:gpt2/part:FFN,FFN_up/ffn:8", ""}});
  const auto count = [&](const char* filter) { return filter_cases(cases, filter).size(); };
  EXPECT_EQ(count("all"), 4);
  EXPECT_EQ(count("FFN/|us:12"), 2);
  EXPECT_EQ(count("-us:1/manual_time$"), 3);
  EXPECT_EQ(count("ffn_UP"), 1);
  EXPECT_THAT(refusal([&] { count("FNN"); }), HasSubstr("did you mean 'FFN'?"));
  EXPECT_THAT(refusal([&] { count("us:1$"); }), HasSubstr("names end in /manual_time"));
  EXPECT_THAT(refusal([&] { count("("); }), HasSubstr("the filter '(' is not a regular expression"));
}

TEST(Filter, ReadsPosixAndGnuSpellings) {
  const std::vector<Case> cases = cases_of({{"Spin/us:1,11,12,112", ""}});
  const auto count = [&](const char* filter) { return filter_cases(cases, filter).size(); };
  EXPECT_EQ(count(R"(:([0-9])\1)"), 2);
  EXPECT_EQ(count(R"(\<11\>)"), 1);
  EXPECT_EQ(count(":1{,1}2/"), 1);
  EXPECT_EQ(count(R"(:1[]\[:alpha:]2]/)"), 1);
  EXPECT_EQ(count(R"(^\w+/us:[^]2]+\b)"), 2);
  EXPECT_EQ(count("-(.*)*(.*)*#"), 4);
}

TEST(Filter, NeitherCrashesNorRunsForEver) {
  const std::vector<Case> cases = cases_of({{"Layer/model:gpt2/part:FFN", ""}});
  EXPECT_EQ(filter_cases(cases, R"((|)(\1\1)*)").size(), 1);
  EXPECT_EQ(filter_cases(cases, "a{1,32767}").size(), 1);
  EXPECT_THAT(refusal([&] { filter_cases(cases, R"((.*)*(.*)*\1\2[#%])"); }), HasSubstr("is too costly"));
  EXPECT_THAT(refusal([&] { filter_cases(cases, "((a{999}){999}){999}"); }), HasSubstr("too large"));
}

}  // namespace
}  // namespace layerbench
