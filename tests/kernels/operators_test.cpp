// Every operator against its reference, on whichever device the tests were started on.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "bench/registry.h"
#include "common/harness/prepared_case.h"
#include "kernels/cuda/divisor.cuh"
#include "tests/support/device_tests.h"
#include "tests/support/planted.h"

namespace layerbench {
namespace {

using device_tests::on_cuda;
using device_tests::pairwise;
using device_tests::settings;

const std::string kTypes = "/dtype:fp32,fp16,bf16";

Strings families_of(Registration::Kind kind) {
  Strings patterns;
  for (const Registration& each : registrations()) {
    if (each.kind == kind) patterns.push_back(each.family.name + each.edge_keys);
  }
  EXPECT_FALSE(patterns.empty());
  return patterns;
}

Strings row_families() { return families_of(Registration::Kind::rowwise); }
Strings elementwise_families() { return families_of(Registration::Kind::elementwise); }

Outcome prepare(const Case& spec) {
  const Harness harness = device_tests::harness();
  return harness.ranks.attempt([&] { const PreparedCase checked(spec, harness); });
}

void expect_right(const std::string& pattern) {
  for (const Case& spec : pairwise(device_tests::cases_of(pattern + "/cache:warm"))) {
    const Outcome outcome = prepare(spec);
    EXPECT_TRUE(outcome.done()) << spec.name() << ": " << outcome.message;
  }
}

void expect_right(const Strings& families, const std::string& shapes) {
  for (const std::string& family : families) expect_right(fmt::format("{}{}{}", family, shapes, kTypes));
}

// Sizes up to `most` that are spread evenly over their logarithms; every other one is a multiple of 8.
class RandomSizes {
 public:
  explicit RandomSizes(std::uint64_t seed) : seed_(seed) {}

  Index operator()(double most) {
    const std::uint64_t bits = random_bits(seed_, drawn_++);
    const auto size = static_cast<Index>(std::pow(most, static_cast<double>(bits >> 11) * 0x1p-53));
    return bits % 2 == 0 ? size : round_up(size, 8);
  }

 private:
  std::uint64_t seed_;
  std::uint64_t drawn_ = 0;
};

int random_shapes() { return settings().exhaustive ? 100 : 6; }

// Small enough for ThreadSanitizer, and still with several warps to a row.
TEST(Tiny, EveryOperator) {
  for (const Strings& families : {row_families(), elementwise_families()}) {
    for (const std::string& family : families) expect_right(family + "/rows:2/cols:24,259,1032/dtype:bf16");
  }
  expect_right("Layer/model:gpt2/part:all/seq:3/hidden:16/heads:2/ffn:24");
  expect_right("Rotary/tokens:3/heads:3/head_dim:10,32/dtype:bf16");
  expect_right("Spin/us:5");
}

// On CUDA: one pack, the least lanes, one warp and several, ragged and aligned. On the CPU: one vector.
TEST(RowOperators, AroundNarrowBoundaries) {
  expect_right(row_families(), "/rows:1,3,131/cols:1,2,3,4,7,8,9,15,16,17,32,36,64,72");
  expect_right(row_families(), "/rows:1,5/cols:255,256,257,264,512,520,1024,1028,1032,2056");
}

// On CUDA: the widest block, and the widest row that registers hold. On the CPU: a block of a sum, and a kept row.
TEST(RowOperators, AroundWideBoundaries) {
  expect_right(row_families(), "/rows:2/cols:8191,8192,8193,16384,16385,32768,32769,32772,32776");
  if (on_cuda()) expect_right(row_families(), "/rows:2/cols:65536,65543,65544,98311");
}

// With few rows a thread gets few packs. These are enough to busy every SM with the least lanes.
TEST(RowOperators, EveryNumberOfPacksToAThread) {
  if (!on_cuda()) GTEST_SKIP() << "only CUDA has these paths";
  const Index rows = 32 * Index{device_tests::harness().device.info().processors} + 3;
  expect_right(row_families(), fmt::format("/rows:{}/cols:191,320,383,512,768", rows));
}

TEST(RowOperators, CausalMasksOfEveryProportion) {
  expect_right("Softmax/batch:1,5/rows:1,40,64,70/cols:40,64,67" + kTypes);
}

// On CUDA: one warp and one block of packs, and of single elements. On the CPU: one vector and one tile.
TEST(ElementwiseOperators, AroundBoundaries) {
  expect_right(elementwise_families(), "/rows:1,3,131/cols:1,3,4,7,8,9,15,16,17,64,72");
  expect_right(elementwise_families(), "/rows:1,3/cols:127,129,256,260,512,520,1023,1025,2048,2049,2052,4096,4104");
  expect_right(elementwise_families(), "/rows:8/cols:3,5,7,9,15,513");  // whole packs, across the ends of rows
}

// For the sizes that no test can allocate.
TEST(ElementwiseOperators, DivideExactly) {
  RandomSizes size(4);
  for (int i = 0; i < 10000; ++i) {
    const Index value = i < 62 ? Index{1} << i : size(0x1p61);
    const kernels::Divisor divisor(value);
    const Index last_multiple = INT64_MAX / value * value;
    for (const Index dividend :
         {Index{0}, value - 1, value, size(0x1p62), last_multiple - 1, last_multiple, INT64_MAX}) {
      ASSERT_EQ(divisor.quotient(dividend), dividend / value) << dividend << " / " << value;
      ASSERT_EQ(divisor.remainder(dividend), dividend % value) << dividend << " % " << value;
    }
  }
}

TEST(Operators, RandomShapes) {
  RandomSizes size(2);
  for (int i = 0; i < random_shapes(); ++i) {
    const Index rows = size(40);
    const std::string shape = fmt::format("/rows:{}/cols:{}", rows, size(3000));
    expect_right(row_families(), shape);
    expect_right(elementwise_families(), shape);
  }
}

TEST(Operators, LargeEnoughForThreadsAndStreamingStores) {
  if (on_cuda()) GTEST_SKIP() << "only the CPU has these paths";
  for (const Strings& families : {row_families(), elementwise_families()}) {
    for (const std::string& family : families) expect_right(family + "/rows:2100/cols:1001/dtype:fp32,bf16");
  }
  expect_right("Softmax/batch:1/rows:2100/cols:1024/dtype:fp32,fp16");
  expect_right("Softmax/batch:1/rows:128/cols:20001/mask:padding/dtype:fp32");
}

// Some versions of cuBLASLt add no bias where a dimension is 1.
void expect_right_or_too_thin(const std::string& pattern) {
  for (const Case& spec : pairwise(device_tests::cases_of(pattern + "/cache:warm"))) {
    const Outcome outcome = prepare(spec);
    const bool too_thin = outcome.status == Outcome::Status::skipped && outcome.message.ends_with("m, n or k is 1") &&
                          std::min({spec.size("m"), spec.size("n"), spec.size("k")}) == 1;
    EXPECT_TRUE(outcome.done() || too_thin) << spec.name() << ": " << outcome.message;
  }
}

TEST(Gemm, LayoutsEpiloguesAndTypes) {
  expect_right("Gemm/m:1,7,64/n:1,33,48/k:1,19,256/layout:mk_nk,mk_kn,km_kn" + kTypes);
  expect_right("Gemm/m:7,64/n:33,48/k:19,256/layout:mk_nk,mk_kn,km_kn/epilogue:bias,bias_gelu" + kTypes);
  expect_right_or_too_thin("Gemm/m:1,7/n:1,33/k:1,19/layout:mk_nk,mk_kn,km_kn/epilogue:bias,bias_gelu" + kTypes);
  expect_right("BatchedGemm/batch:1,2,7/m:1,5,32/n:3,40/k:1,9,64/layout:mk_nk,mk_kn,km_kn" + kTypes);
}

TEST(Gemm, SeveralTilesAndLongSums) {
  expect_right("Gemm/m:513/n:530/k:24/layout:mk_nk,mk_kn,km_kn/epilogue:bias" + kTypes);
  expect_right("Gemm/m:9/n:24/k:512,513,70000/layout:mk_nk,km_kn" + kTypes);
}

TEST(Gemm, RandomShapes) {
  RandomSizes size(3);
  for (int i = 0; i < random_shapes(); ++i) {
    const std::array sizes{size(4), size(100), size(100), size(600)};
    expect_right(fmt::format("BatchedGemm/batch:{}/m:{}/n:{}/k:{}/layout:mk_nk,mk_kn,km_kn{}", sizes[0], sizes[1],
                             sizes[2], sizes[3], kTypes));
  }
}

// A race shows only its winner's result, so each candidate is made the only one in turn.
void expect_every_candidate_right(const Case& tuned) {
  std::size_t candidates = 1;
  for (std::size_t chosen = 0; chosen < candidates; ++chosen) {
    const auto build = [&](const Case& /*spec*/, Workload& w) {
      copy_with_plan(Workload::of(tuned), w, [&](const std::vector<Candidate>& all) {
        candidates = all.size();
        return all.at(chosen).call;
      });
    };
    const Family one_of{"OneOf", with_run_options({}), build};
    const Outcome outcome = prepare(Case(one_of, {"warm", "stream"}));
    EXPECT_TRUE(outcome.done()) << tuned.name() << ", candidate " << chosen << ": " << outcome.message;
  }
}

TEST(Gemm, EveryTunedCandidate) {
  for (const Case& tuned :
       device_tests::cases_of("Gemm/m:40/n:72/k:1024/epilogue:none,bias/algo:tuned/dtype:bf16/cache:warm")) {
    expect_every_candidate_right(tuned);
  }
}

// Around the six rows and two vectors of the CPU's own kernel, and wide enough for several chunks of B.
TEST(Gemm, ShortSums) {
  if (on_cuda()) GTEST_SKIP() << "only the CPU has a kernel for them";
  expect_right("BatchedGemm/batch:1,3/m:48,49,53/n:33,64,95,1600/k:1,7,64,128/layout:mk_nk,mk_kn" + kTypes);
}

// The same kernel around one and two slabs of k, and around the rows whose sums it keeps.
TEST(Gemm, LongSumsInSlabs) {
  if (on_cuda()) GTEST_SKIP() << "only the CPU has a kernel for them";
  expect_right("BatchedGemm/batch:1,2/m:256,1026,1027/n:263,528/k:129,256,257,515/layout:mk_nk,mk_kn" + kTypes);
  // With wider vectors it is only a candidate.
  for (const Case& tuned :
       device_tests::cases_of("Gemm/m:1027/n:263/k:257,515/layout:mk_nk,mk_kn/algo:tuned/cache:warm")) {
    expect_every_candidate_right(tuned);
  }
}

TEST(Gemm, TensorCoreTypes) {
  if (!on_cuda()) GTEST_SKIP() << "needs CUDA";
  expect_right("Gemm/m:1,33/n:8,50/k:1,300/layout:mk_nk,mk_kn,km_kn/dtype:tf32");
  expect_right("Gemm/m:33/n:8,50/k:300/layout:mk_nk,mk_kn,km_kn/epilogue:bias_gelu/dtype:tf32");
  expect_right_or_too_thin("Gemm/m:1,33/n:8,50/k:1,300/epilogue:bias_gelu/dtype:tf32");

  const Outcome plain = prepare(device_tests::cases_of("Gemm/m:32/n:32/k:32/dtype:fp8").front());
  if (plain.status == Outcome::Status::skipped) GTEST_SKIP() << plain.message;
  expect_right("Gemm/m:16,80/n:16,48/k:16,4096/epilogue:none,bias/dtype:fp8");
  expect_right("BatchedGemm/batch:3/m:16/n:32/k:64/layout:mk_nk/dtype:fp8");
  EXPECT_EQ(prepare(device_tests::cases_of("Gemm/m:32/n:32/k:33/dtype:fp8").front()).status, Outcome::Status::skipped);
}

TEST(Huge, MoreThanTwoToThe31Elements) {
  if (!settings().huge) GTEST_SKIP() << "needs --huge";
  if (device_tests::harness().device.free_bytes() < 15 * kGiB) GTEST_SKIP() << "needs 15 GiB on the device";
  for (const char* family :
       {"Softmax/batch:1/mask:none", "LayerNorm", "BiasGelu", "SwiGlu", "BiasDropoutAdd", "Copy"}) {
    expect_right(fmt::format("{}/rows:524289/cols:4096/dtype:bf16", family));
  }
  expect_right("Dropout/rows:1/cols:2147483651/dtype:fp16");
  expect_right("Gemm/m:65600/n:32768/k:8/dtype:bf16");
}

}  // namespace
}  // namespace layerbench
