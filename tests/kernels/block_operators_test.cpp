// The small operators of a fused layer, on whichever device the tests were started on.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "bench/ops/add_norm.h"
#include "bench/ops/lookup.h"
#include "bench/ops/rotary.h"
#include "tests/support/device_tests.h"

namespace layerbench {
namespace {

constexpr std::array kElementTypes{DType::fp32, DType::fp16, DType::bf16};

std::string failure_in(const std::function<void(Workload&)>& build) {
  return device_tests::measure(build).outcome.message;
}

// On CUDA: one lane, a warp, and a second trip, in packs and not.
TEST(Rotary, AroundBoundaries) {
  for (const Case& spec : device_tests::pairwise(device_tests::cases_of(
           "Rotary/tokens:1,37/heads:1,5/head_dim:2,6,16,48,66,128,528/dtype:fp32,fp16,bf16/cache:warm"))) {
    EXPECT_EQ(device_tests::measure(spec).outcome.message, "") << spec.name();
  }
}

TEST(Rotary, WithBiasesNormsAndUnturnedHeads) {
  for (const DType dtype : kElementTypes) {
    for (const Index size : {6, 32, 544}) {
      for (const Index rest : {1, 24}) {
        const auto build = [=](Workload& w) {
          const Tensor x = w.input("x", 6, 3 * size + 2 * rest, dtype);
          const Tensor bias = ops::bias(w, x.cols, dtype);
          const Tensor y = w.output("y", x.rows, x.cols, dtype);
          const ops::Heads turned{3, size};
          const ops::Heads others{2, rest, 3 * size};
          ops::rotary(
              w,
              {{turned.of(x), turned.of(y), true, turned.of(bias), ops::norm_weights(w, size, dtype, false).gamma},
               {others.of(x), others.of(y), false, {}, ops::norm_weights(w, rest, dtype, false).gamma}},
              {.count = 3, .first = 2, .angles = ops::angles(w, 5, size, dtype)});
        };
        EXPECT_EQ(failure_in(build), "") << fmt::format("{} {} {}", name_of(dtype), size, rest);
      }
    }
  }
}

// On CUDA: ragged, the least lanes, several warps, and wider than the registers hold.
TEST(AddNorm, AroundBoundaries) {
  int turn = 0;
  for (const Index cols : {1, 8, 67, 264, 1032, 16392}) {
    for (const DType dtype : kElementTypes) {
      for (const int weights : {0, 1, 2}) {
        const auto build = [=, has_bias = turn++ % 2 == 0](Workload& w) {
          const auto matrix = [&](const char* name) {
            return ops::activations(w, name, cols < 300 ? 19 : 2, cols, dtype);
          };
          ops::add_norm(w, {matrix("x"), has_bias ? ops::bias(w, cols, dtype) : Tensor{}, matrix("residual")},
                        weights > 0 ? ops::norm_weights(w, cols, dtype, weights == 2) : ops::NormWeights{});
        };
        EXPECT_EQ(failure_in(build), "") << fmt::format("{} {} {}", name_of(dtype), cols, weights);
      }
    }
  }
}

TEST(Lookup, GivesRowsOfItsShardAndZerosForTheRest) {
  for (const DType dtype : kElementTypes) {
    for (const Index cols : {5, 72}) {
      const auto build = [=](Workload& w) {
        ops::lookup(w, w.integers("ids", 70, [](Index i) { return i * i % 13; }), w.input("table", 9, cols, dtype));
      };
      EXPECT_EQ(failure_in(build), "") << name_of(dtype) << cols;
    }
  }
}

}  // namespace
}  // namespace layerbench
