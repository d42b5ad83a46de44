// The references against values worked out apart from them.
#include <gmock/gmock.h>

#include <cmath>

#include "common/base/random.h"
#include "kernels/philox.h"
#include "kernels/reference/all_reduce.h"
#include "kernels/reference/attention.h"
#include "kernels/reference/gemm.h"
#include "kernels/reference/philox.h"
#include "kernels/reference/rows.h"

namespace layerbench {
namespace {

using testing::ElementsAre;

RowValues row(std::vector<double> values) {
  return [values = std::move(values)](Index col) { return values.at(col); };
}

MatrixValues matrix(Index cols, std::vector<double> values) {
  return [cols, values = std::move(values)](Index row, Index col) { return values.at(row * cols + col); };
}

// The known-answer vectors published with Random123.
TEST(Philox, MatchesThePublishedAnswers) {
  EXPECT_THAT(reference::philox({0, 0, 0, 0}, {0, 0}), ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(reference::philox({~0U, ~0U, ~0U, ~0U}, {~0U, ~0U}),
              ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
  EXPECT_THAT(reference::philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}),
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(Philox, TheKernelsAgreeBeyondCountersOf32Bits) {
  const kernels::philox::Words words = kernels::philox::generate(0x500000007, 0x900000003);
  EXPECT_THAT(reference::philox({7, 5, 0, 0}, {3, 9}), ElementsAre(words.w0, words.w1, words.w2, words.w3));
}

TEST(Reference, AttentionWeighsValuesByTheSoftmaxOfItsLogits) {
  const std::vector<float> query{1, 2};
  const std::vector<float> keys{2, -1, 3, -1};
  const std::vector<float> values{4, 0, 8, -4};
  const auto output = [&](double scale, double softcap, std::optional<double> sink) {
    const std::vector<Expected> both = reference::attention({query, keys, values, scale, softcap, sink});
    return std::array{static_cast<float>(both[0].value), static_cast<float>(both[1].value)};
  };
  // Weights of 1 and 3, and of 4 for the sink.
  EXPECT_THAT(output(std::log(3), 0, {}), ElementsAre(7, -3));
  EXPECT_THAT(output(std::log(3), 0, std::log(4)), ElementsAre(3.5, -1.5));
  EXPECT_THAT(output(2 * std::atanh(std::log(3) / 2), 2, {}), ElementsAre(7, -3));
}

// As GPU kernels do it: the weights are rounded for the second product, and their total is taken before or after that.
double share_of_bound_used(DType dtype, Index count, float query) {
  constexpr Index kCols = 256;
  const auto random = [](Index size, std::uint64_t seed) {
    std::vector<float> values(size);
    const RandomFill fill{values.data(), size, DType::fp32, {}, seed};
    for (Index i = 0; i < size; ++i) fill.write(i);
    return values;
  };
  const std::vector<float> keys = random(count, 1);
  const std::vector<float> values = random(count * kCols, 2);
  std::vector<double> sums(kCols);
  std::array<double, 2> totals{};
  for (Index key = 0; key < count; ++key) {
    const float weight = std::exp(query * (keys[key] - std::ranges::max(keys)));
    const std::uint32_t bits = dtype == DType::fp16 ? Fp16::bits_of(weight) : Bf16::bits_of(weight);
    const double rounded = decode(dtype, reinterpret_cast<const std::byte*>(&bits), 0);
    totals = {totals[0] + weight, totals[1] + rounded};
    for (Index col = 0; col < kCols; ++col) sums[col] += rounded * values[key * kCols + col];
  }
  const auto expected = reference::attention({.query = {&query, 1}, .keys = keys, .values = values, .dtype = dtype});
  double most = 0;
  for (const double total : totals) {
    for (Index col = 0; col < kCols; ++col)
      most = std::max(most, std::abs(sums[col] / total - expected[col].value) / expected[col].error);
  }
  return most;
}

TEST(Reference, AttentionAllowsForRoundedWeightsAndNotMuchMore) {
  for (const DType dtype : {DType::fp16, DType::bf16}) {
    double most = 0;
    for (const Index count : {2, 30, 1024}) {
      most = std::max({most, share_of_bound_used(dtype, count, 1), share_of_bound_used(dtype, count, 30)});
    }
    EXPECT_LT(most, 0.6);
    EXPECT_GT(most, 0.2);
  }
}

TEST(Reference, DropoutKeepsItsShareAndItsMean) {
  constexpr Index kCount = 200'000;
  const reference::DropoutMask mask{0.1, 42};
  double kept = 0;
  double total = 0;
  for (Index i = 0; i < kCount; ++i) {
    kept += mask.keeps(i) ? 1 : 0;
    total += mask.apply(i, {1}).value;
  }
  const double deviation = std::sqrt(0.1 * 0.9 / kCount);
  EXPECT_NEAR(kept / kCount, 0.9, 4 * deviation);
  EXPECT_NEAR(total / kCount, 1, 4 * deviation / 0.9);
}

TEST(Reference, Softmax) {
  const RowExpectation y = reference::softmax(row({0, 2 * std::log(3.0), 99}), 2, 0.5);
  EXPECT_DOUBLE_EQ(y(0).value, 0.25);
  EXPECT_DOUBLE_EQ(y(1).value, 0.75);
  EXPECT_EQ(y(2).value + y(2).error, 0);
}

TEST(Reference, Norms) {
  const RowValues x = row({1, 7});
  EXPECT_DOUBLE_EQ(reference::norm(x, row({2, 2}), row({10, 10}), 2, 7)(0).value, -3.0 / 4 * 2 + 10);
  EXPECT_DOUBLE_EQ(reference::norm(x, row({2, 2}), nullptr, 2, 0)(1).value, 7.0 / 5 * 2);
}

TEST(Reference, Activations) {
  EXPECT_NEAR(reference::gelu({1}, false).value, 0.84119199, 1e-8);
  EXPECT_NEAR(reference::gelu({-2}, false).value, -0.04540231, 1e-8);
  EXPECT_DOUBLE_EQ(reference::swiglu({std::log(3.0)}, {4}).value, std::log(3.0) * 0.75 * 4);
}

TEST(Reference, GemmInEveryLayout) {
  const MatrixValues mk = matrix(3, {1, 2, 3, 4, 5, 6});
  const MatrixValues km = matrix(2, {1, 4, 2, 5, 3, 6});
  const MatrixValues kn = matrix(2, {7, 8, 9, 10, 11, 12});
  const MatrixValues nk = matrix(3, {7, 9, 11, 8, 10, 12});
  const auto product = [](kernels::Layout layout, const MatrixValues& a, const MatrixValues& b) {
    std::vector<double> values;
    const kernels::GemmShape shape{.m = 2, .n = 2, .k = 3, .layout = layout, .epilogue = kernels::Epilogue::bias};
    for (const Expected& c : reference::gemm(shape, {a, b, row({1000, 2000})}, {0, 1}, {0, 1})) {
      values.push_back(c.value);
    }
    return values;
  };
  const auto expected = ElementsAre(1058, 2064, 1139, 2154);
  EXPECT_THAT(product(kernels::Layout::mk_nk, mk, nk), expected);
  EXPECT_THAT(product(kernels::Layout::mk_kn, mk, kn), expected);
  EXPECT_THAT(product(kernels::Layout::km_kn, km, kn), expected);
}

// Terms of size 1: a slice of 16 that is left out changes a sum by about 4.
TEST(Reference, GemmTolerancesStayBelowOneSliceOfK) {
  const auto tolerance = [](DType dtype, Index k) {
    const MatrixValues ones = [](Index, Index) { return 1.0; };
    const MatrixValues signs = [](Index, Index col) { return col % 2 == 0 ? 1.0 : -1.0; };
    return reference::gemm({.m = 1, .n = 1, .k = k, .dtype = dtype}, {ones, signs}, {0}, {0}).front().error;
  };
  for (const DType dtype : {DType::fp32, DType::tf32, DType::bf16}) EXPECT_LT(tolerance(dtype, 49152), 1.1);
  EXPECT_LE(tolerance(DType::fp8_e4m3, 8192), 1.1);
}

TEST(Reference, ASumOverManyRanksStillShowsOneThatIsMissing) {
  const RowValues terms = [](Index rank) { return rank % 2 == 0 ? 0.5 : -0.5; };
  EXPECT_LT(reference::sum_of_ranks(terms, 8, DType::bf16).error, 0.125);
  EXPECT_LT(reference::sum_of_ranks(terms, 1024, DType::fp32).error, 0.001);
}

TEST(Reference, ASumIsHeldExactOnlyWhereNoOrderCanRound) {
  const auto error = [](const std::vector<double>& terms) {
    return reference::sum_of_ranks([&](Index i) { return terms[i]; }, static_cast<int>(terms.size()), DType::bf16)
        .error;
  };
  EXPECT_EQ(error({255, 1, -255, 0}), 0);
  EXPECT_GE(error({255, 2, -255, 0}), 1);  // 257 is no bf16
  EXPECT_GE(error({-1, -0x1p-8}), 0x1p-8);
}

TEST(Reference, ExactTermsFitInEveryOrderAndLeaveNoRankOut) {
  for (const auto& [dtype, room] : {std::pair{DType::bf16, 256}, {DType::fp16, 2048}, {DType::fp32, 1 << 24}}) {
    for (const int ranks : {1, 3, 128, 257, 1024, 3000}) {
      std::vector<double> units(4 * ceil_div(ranks, room));
      for (int rank = 0; rank < ranks; ++rank) {
        const ExactTerm term = ExactTerm::of(rank, ranks, dtype);
        double own = 0;
        for (Index i = 0; i < std::ssize(units); ++i) {
          const double mine = std::abs(double{term.at(i, random_bits(rank, i))}) * term.most_units;
          units[i] += mine;
          own += mine;
        }
        ASSERT_GE(own, 1) << rank << " of " << ranks;
      }
      EXPECT_THAT(units, testing::Each(testing::Le(room)));
    }
  }
}

TEST(Reference, Fp4ScalesLieInTilesOf128RowsBy4Blocks) {
  EXPECT_EQ(reference::tiled_scale_index(1, 0, 10), 16);
  EXPECT_EQ(reference::tiled_scale_index(32, 1, 10), 5);
  EXPECT_EQ(reference::tiled_scale_index(129, 9, 10), (3 + 2) * 512 + 16 + 1);
}

TEST(Reference, SmallGemmsAreCheckedInFullAndLargeOnesAtTheirEdges) {
  const reference::GemmSample small = reference::affordable_sample({.batch = 2, .m = 256, .n = 256, .k = 256});
  EXPECT_THAT((std::array{small.batch, small.m, small.n}), ElementsAre(2, 256, 256));
  const reference::GemmSample large = reference::affordable_sample({.m = 8192, .n = 8192, .k = 8192});
  EXPECT_THAT((std::array{large.m, large.n}), testing::Each(testing::AllOf(testing::Gt(64), testing::Lt(256))));
  EXPECT_EQ(reference::affordable_sample({.m = 99, .n = 99, .k = kGiB}).m, 6);
}

}  // namespace
}  // namespace layerbench
