// Attention against its reference, and its check against wrong kernels, on whichever device the tests were started on.
#include "bench/ops/attention.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "kernels/enqueue.h"
#include "tests/support/device_tests.h"
#include "tests/support/planted.h"

namespace layerbench {
namespace {

using device_tests::on_cuda;
using kernels::AttentionShape;
using testing::HasSubstr;

const std::string kAttentionTypes = "/dtype:fp32,fp16,bf16";

Outcome checked(const std::function<void(Workload&)>& build) {
  const Family family{"Test", with_run_options({}), [&](const Case& /*spec*/, Workload& w) { build(w); }};
  const Harness harness = device_tests::harness();
  return harness.ranks.attempt([&] { const PreparedCase prepared(Case(family, {"warm", "stream"}), harness); });
}

// Each candidate in turn, since a race shows only its winner's result. The CPU has one for every shape; CUDA may skip
// several queries if it says why.
void expect_right_attention(const Workload& real, Index seq, const std::string& name) {
  std::size_t candidates = 1;
  for (std::size_t chosen = 0; chosen < candidates; ++chosen) {
    const Outcome outcome = checked([&](Workload& w) {
      copy_with_plan(real, w, [&](const std::vector<Candidate>& all) {
        candidates = all.size();
        return all.at(chosen).call;
      });
    });
    const bool is_excused =
        on_cuda() && seq > 1 && outcome.status == Outcome::Status::skipped && !outcome.message.empty();
    EXPECT_TRUE(outcome.done() || is_excused) << name << ", candidate " << chosen << ": " << outcome.message;
  }
}

void expect_right_attention(const std::string& keys) {
  for (const Case& spec : device_tests::pairwise(device_tests::cases_of("Attention/algo:tuned/" + keys))) {
    expect_right_attention(Workload::of(spec), spec.size("seq"), spec.name());
  }
}

TEST(Attention, EveryOptionWithOddLengths) {
  expect_right_attention(
      "batch:2/heads:2,6/kv_heads:1,2/seq:2,19/kv_seq:19,37/head_dim:40/v_dim:24,40/window:0,1,7/"
      "sinks:0,1/page:0,3,16/softcap:0,2" +
      kAttentionTypes);
  expect_right_attention(
      "batch:1,2/heads:2/kv_heads:1,2/seq:1,21/kv_seq:1,13,35/head_dim:64/mask:none/sinks:0,1/"
      "page:0,8" +
      kAttentionTypes);
}

TEST(Attention, OneQueryWithEveryOption) {
  expect_right_attention(
      "batch:2/heads:2,10/kv_heads:1,2/seq:1/kv_seq:1,17,70/head_dim:64/v_dim:40,64/window:0,1,33/"
      "sinks:0,1/page:0,3,16/softcap:0,2" +
      kAttentionTypes);
}

TEST(Attention, HeadSizes) {
  expect_right_attention("batch:1/heads:2/kv_heads:1/seq:1,5/kv_seq:18/head_dim:1,7,40,41,64,80,96,128,192,256" +
                         kAttentionTypes);
  expect_right_attention("batch:1/heads:2/kv_heads:1/seq:1,5/kv_seq:18/head_dim:192/v_dim:128" + kAttentionTypes);
}

// Around tiles of keys, panels and tasks of rows, and the splits of few tasks among three threads.
TEST(Attention, SeveralTilesTasksAndSplits) {
  if (on_cuda()) GTEST_SKIP() << "these are the CPU's boundaries";
  expect_right_attention("batch:1/heads:1,3/kv_heads:1/seq:16,49,128,129,300/head_dim:32/window:0,128,150" +
                         kAttentionTypes);
  expect_right_attention(
      "batch:1,2/heads:4/kv_heads:1,4/seq:1,3,40/kv_seq:513,1100/head_dim:48/window:0,400/sinks:0,1/"
      "page:0,16/softcap:0,30" +
      kAttentionTypes);
  expect_right_attention("batch:1/heads:11,44/kv_heads:11/seq:1/kv_seq:150/head_dim:256" + kAttentionTypes);
}

// Its scores would take 64 GiB.
TEST(Attention, ALongSequenceWithAWindow) {
  if (on_cuda()) GTEST_SKIP() << "too slow for the emulator";
  expect_right_attention("batch:1/heads:1/kv_heads:1/seq:128K/head_dim:8/window:3");
}

// Q, K and V side by side in one tensor, by kind or by head, and a latent cache whose first columns are V.
TEST(Attention, TakesViews) {
  for (const DType dtype : {DType::fp32, DType::bf16}) {
    for (const Index seq : {1, 9}) {
      AttentionShape s{.batch = 2,
                       .heads = 4,
                       .kv_heads = 4,
                       .seq = seq,
                       .kv_seq = seq,
                       .head_dim = 64,
                       .v_dim = 64,
                       .dtype = dtype,
                       .scale = 0.5F};
      for (const Index between : {256, 64}) {
        Workload packed;
        const Tensor x = packed.input("x", 2 * seq, 768, dtype);
        s.q.head = s.k.head = s.v.head = between == 64 ? 192 : 0;
        const Index cols = 768 - 2 * between;
        ops::attention(packed, s, {x.columns(0, cols), x.columns(between, cols), x.columns(2 * between, cols)}, true);
        expect_right_attention(packed, seq, fmt::format("packed {} apart, seq {}", between, seq));
        EXPECT_EQ(packed.cost().bytes_moved, seq * 2 * 4 * 256 * size_of(dtype));
      }

      Workload latent;
      s = {.batch = 1,
           .heads = 3,
           .seq = seq,
           .kv_seq = 21,
           .head_dim = 576,
           .v_dim = 512,
           .page = 8,
           .dtype = dtype,
           .scale = 0.1F};
      const Tensor q = latent.input("q", seq, s.heads * 576, dtype);
      const Tensor cache = latent.input("cache", 24, 576, dtype);
      ops::attention(latent, s, {q, cache, cache.columns(0, 512), ops::page_table(latent, s)}, true);
      expect_right_attention(latent, seq, fmt::format("latent, seq {}", seq));
      EXPECT_EQ(latent.cost().bytes_moved, (3 * seq * (576 + 512) + s.kv_seq * 576) * size_of(dtype));
    }
  }
}

// In the order of the family's declarations.
enum AttentionTensor : std::uint8_t { kQ, kK, kV, kTable };

template <class T>
std::vector<T> downloaded(Stream& stream, const std::byte* data, Index count) {
  std::vector<T> values(count);
  stream.download(values.data(), data, count * Index{sizeof(T)});
  return values;
}

// A case whose call is wrapped.
using Wrapper = std::function<void(Stream&, const BufferSet&, const std::vector<Tensor>&, const Call& real)>;

Outcome checked_with(const Case& spec, const Wrapper& wrapper) {
  const Workload real = Workload::of(spec);
  std::vector<Tensor> tensors;
  for (const Workload::Declaration& declared : real.tensors()) tensors.push_back(declared.tensor);
  return checked([&](Workload& w) {
    copy_with_plan(real, w, [&](const std::vector<Candidate>& all) -> Call {
      return [&, call = all.front().call](Stream& stream, const BufferSet& s) { wrapper(stream, s, tensors, call); };
    });
  });
}

// A server's cache holds anything where no query looks.
TEST(Attention, UnseenSlotsMayHoldNan) {
  if (on_cuda()) GTEST_SKIP() << "only the CPU's kernels are held to this";
  for (const Case& spec : device_tests::cases_of(
           "Attention/batch:2/heads:4/kv_heads:2/seq:1,5/kv_seq:75/head_dim:40/window:30/page:16" + kAttentionTypes)) {
    const Outcome outcome =
        checked_with(spec, [&](Stream& stream, const BufferSet& s, const auto& t, const Call& real) {
          const auto table = downloaded<std::int32_t>(stream, s[t[kTable]], 10);
          for (Index place = 0; place < 160; ++place) {
            if (place % 80 > 75 - spec.size("seq") - 30 && place % 80 < 75) continue;
            const Index slot = table[place / 16] * Index{16} + place % 16;
            const Index row_bytes = 80 * size_of(spec.dtype());
            for (const int id : {kK, kV}) stream.set_bytes(s[t[id]] + slot * row_bytes, kPoison, row_bytes);
          }
          real(stream, s);
        });
    EXPECT_TRUE(outcome.done()) << spec.name() << ": " << outcome.message;
  }
}

// The check is the same on every device, so its tests spare the emulator these sizes.
class AttentionCheck : public testing::Test {
 protected:
  void SetUp() override {
    if (on_cuda()) GTEST_SKIP() << "the faults are planted in the CPU's kernel";
  }

  // The real kernel runs with what `fault` makes of the case's shape and of copies of its operands.
  struct Arguments {
    AttentionShape shape;
    std::vector<std::byte> k;
    std::vector<std::byte> v;
    std::vector<std::int32_t> table;
  };

  static Outcome with_fault(const Case& spec, const std::function<void(Arguments&)>& fault) {
    return checked_with(spec, [&](Stream& stream, const BufferSet& s, const std::vector<Tensor>& t, const Call&) {
      Arguments a{{.batch = spec.size("batch"),
                   .heads = spec.size("heads"),
                   .kv_heads = spec.size("kv_heads"),
                   .seq = spec.size("seq"),
                   .kv_seq = spec.size("kv_seq"),
                   .head_dim = 64,
                   .v_dim = 64,
                   .window = spec.size("window"),
                   .page = spec.size("page"),
                   .dtype = spec.dtype(),
                   .scale = 0.125F},
                  downloaded<std::byte>(stream, s[t[kK]], t[kK].bytes()),
                  downloaded<std::byte>(stream, s[t[kV]], t[kV].bytes())};
      if (a.shape.page > 0) a.table = downloaded<std::int32_t>(stream, s[t[kTable]], t[kTable].count());
      fault(a);
      const kernels::AttentionOperands operands{s[t[kQ]], a.k.data(), a.v.data(), a.table.data(), nullptr, s[t.back()]};
      kernels::enqueue(stream, kernels::AttentionSearch{a.shape, operands, false}).front().enqueue(stream, operands);
    });
  }

  static void expect_caught(const std::string& keys, const std::function<void(Arguments&)>& fault) {
    for (const Case& spec : device_tests::cases_of(fmt::format("Attention/head_dim:64/{}{}", keys, kAttentionTypes))) {
      EXPECT_EQ(with_fault(spec, [](Arguments&) {}).message, "") << spec.name();
      EXPECT_THAT(with_fault(spec, fault).message, HasSubstr("but the reference gives")) << spec.name();
    }
  }
};

const std::string kDecode = "batch:1/heads:4/kv_heads:2/seq:1/kv_seq:4K";
const std::string kPrefill = "batch:1/heads:2/kv_heads:2/seq:150";

TEST_F(AttentionCheck, CatchesADroppedKey) {
  expect_caught(kDecode, [](Arguments& a) { a.shape.window = a.shape.kv_seq - 1; });
  expect_caught(kDecode, [](Arguments& a) {
    const Index row_bytes = std::ssize(a.k) / a.shape.kv_seq--;
    for (auto* rows : {&a.k, &a.v}) rows->erase(rows->begin() + 2000 * row_bytes, rows->begin() + 2001 * row_bytes);
  });
  // Of the last query alone.
  expect_caught(kPrefill, [](Arguments& a) { a.shape.window = a.shape.kv_seq - 1; });
}

TEST_F(AttentionCheck, CatchesAMaskThatIsOffByOne) {
  for (const Index change : {-1, 1}) {
    expect_caught(kPrefill + "/window:100", [=](Arguments& a) { a.shape.window += change; });
    expect_caught(kDecode + "/window:2K", [=](Arguments& a) { a.shape.window += change; });
    // The last page has room for one more key.
    expect_caught("batch:1/heads:2/kv_heads:1/seq:8/kv_seq:1001/page:16",
                  [=](Arguments& a) { a.shape.kv_seq += change; });
  }
}

TEST_F(AttentionCheck, CatchesAWrongPage) {
  expect_caught("batch:2/heads:2/kv_heads:1/seq:1/kv_seq:4K/page:16",
                [](Arguments& a) { a.table[300] = a.table[100]; });
  expect_caught("batch:2/heads:2/kv_heads:1/seq:1,9/kv_seq:64/page:16",
                [](Arguments& a) { std::ranges::sort(a.table); });
}

TEST_F(AttentionCheck, CatchesAWrongKvHead) {
  for (const std::string& keys : {kDecode, kPrefill}) {
    for (const auto operand : {&Arguments::k, &Arguments::v}) {
      expect_caught(keys, [=](Arguments& a) {
        const Index head_bytes = 64 * size_of(a.shape.dtype);
        for (auto row = (a.*operand).begin(); row != (a.*operand).end(); row += 2 * head_bytes) {
          std::copy_n(row, head_bytes, row + head_bytes);
        }
      });
    }
  }
}

// Of so many queries only some are compared. One is the first that the window cuts short.
TEST_F(AttentionCheck, SamplesTheEdgeOfAWindow) {
  const Case spec =
      device_tests::cases_of("Attention/batch:1/heads:1/kv_heads:1/seq:8K/head_dim:64/window:4000").front();
  EXPECT_THAT(with_fault(spec, [](Arguments& a) { ++a.shape.window; }).message, HasSubstr("O[4000, "));
}

}  // namespace
}  // namespace layerbench
