// The emulator computes what a graph says, so the check fails on one that says something else.
#include <gmock/gmock.h>

#include "tests/emulator/cudnn_descriptor.h"
#include "tests/support/attention.h"

namespace layerbench {
namespace {

using emulator::Descriptor;
using Sizes = std::vector<std::int64_t>;

constexpr kernels::AttentionShape kShape{.batch = 2,
                                         .heads = 4,
                                         .kv_heads = 2,
                                         .seq = 19,
                                         .kv_seq = 37,
                                         .head_dim = 16,
                                         .v_dim = 24,
                                         .window = 9,
                                         .page = 8,
                                         .dtype = DType::bf16,
                                         .scale = 0.25};

// Replaces one value of an attribute by another, in every descriptor on its way to the library.
template <class T>
void expect_caught(Descriptor::Name name, const std::vector<T>& right, const std::vector<T>& wrong) {
  int changes = 0;
  emulator::tamper_with_descriptor = [&](Descriptor& descriptor) {
    if (!descriptor.has(name) || descriptor.values<T>(name) != right) return;
    std::memcpy(descriptor.attributes.at(name).bytes.data(), wrong.data(), wrong.size() * sizeof(T));
    ++changes;
  };
  const Outcome outcome = device_tests::check_attention_by("cuDNN", kShape);
  emulator::tamper_with_descriptor = nullptr;
  EXPECT_GT(changes, 0);
  EXPECT_EQ(outcome.status, Outcome::Status::failed);
  EXPECT_THAT(outcome.message, testing::HasSubstr("wrong result"));
}

TEST(EmulatedCudnn, TheGraphAsItIsPasses) { EXPECT_TRUE(device_tests::check_attention_by("cuDNN", kShape).done()); }

TEST(EmulatedCudnn, AWrongStrideIsCaught) {
  // Heads outside tokens, in Q and in the pages of V.
  expect_caught(CUDNN_ATTR_TENSOR_STRIDES, Sizes{1216, 16, 64, 1}, Sizes{1216, 304, 16, 1});
  expect_caught(CUDNN_ATTR_TENSOR_STRIDES, Sizes{384, 24, 48, 1}, Sizes{384, 192, 24, 1});
  // The first sequence's pages for all.
  expect_caught(CUDNN_ATTR_TENSOR_STRIDES, Sizes{5, 5, 1, 1}, Sizes{0, 5, 1, 1});
}

TEST(EmulatedCudnn, AMaskThatIsOffByOneIsCaught) {
  using Mode = std::vector<cudnnPointwiseMode_t>;
  expect_caught(CUDNN_ATTR_POINTWISE_MODE, Mode{CUDNN_POINTWISE_CMP_GE}, Mode{CUDNN_POINTWISE_CMP_GT});  // the diagonal
  expect_caught(CUDNN_ATTR_POINTWISE_MODE, Mode{CUDNN_POINTWISE_CMP_GT}, Mode{CUDNN_POINTWISE_CMP_GE});  // the window
}

}  // namespace
}  // namespace layerbench
