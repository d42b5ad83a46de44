#include "kernels/softmax.h"

#include <fmt/core.h>

#include <algorithm>

#include "bench/ops/ops.h"
#include "bench/registry.h"
#include "common/harness/checker.h"
#include "kernels/enqueue.h"
#include "kernels/reference/rows.h"

namespace layerbench {
namespace {

enum class Mask { causal, none, padding };

// That of a head size of 64. Scores are spread so that the logits lie within 4 of zero.
constexpr float kScale = 0.125F;
constexpr Uniform kScores{-32, 32};

struct Scores {
  Index batch;
  Index rows;
  Index cols;
  Mask mask;

  // Sequences lack an eighth, a quarter, three eighths and half of their length in turn.
  Index unpadded(Index matrix) const { return cols - product({cols, matrix % 4 + 1}) / 8; }

  Index visible(Index matrix, Index row) const {
    if (mask == Mask::causal) return std::min(cols, row + 1 + std::max<Index>(0, cols - rows));
    return mask == Mask::padding ? unpadded(matrix) : cols;
  }

  Index visible_count() const {
    const Index side = std::min(rows, cols);
    if (mask == Mask::causal) return batch * (rows * cols - side * (side - 1) / 2);
    Index columns = 0;
    for (Index first = 0; first < 4; ++first) columns += (batch + 3 - first) / 4 * visible(first, 0);
    return rows * columns;
  }
};

Strings masks() { return {"causal", "none", "padding"}; }

Tensor add_softmax(Workload& w, const Tensor& x, const Scores& scores, float scale) {
  const Tensor lengths =
      scores.mask == Mask::padding
          ? w.integers("lengths", scores.batch, [=](Index matrix) { return scores.unpadded(matrix); })
          : Tensor{};
  const Tensor y = w.output("y", x.rows, x.cols, x.dtype);

  const auto call = [=](Stream& stream, const BufferSet& s) {
    kernels::enqueue(stream, kernels::Softmax{s[x], s[y], scores.batch, scores.rows, scores.cols, x.dtype, scale,
                                              scores.mask == Mask::causal, reinterpret_cast<const Index*>(s[lengths])});
  };
  const auto check = [=](Checker& checker) {
    checker.expect_rows(y, [&](Index row) {
      return reference::softmax(checker.row(x, row), scores.visible(row / scores.rows, row % scores.rows), scale);
    });
  };
  // Masked scores are not read, but their zeros are written.
  const Index read = scores.visible_count();
  const std::string mask = scores.mask == Mask::causal ? "" : "/mask:" + masks()[static_cast<int>(scores.mask)];
  w.add({.reads = {x, lengths},
         .writes = {y},
         .cases = {fmt::format("Softmax/batch:{}/rows:{}/cols:{}{}/dtype:{}", scores.batch, scores.rows, scores.cols,
                               mask, name_of(x.dtype))},
         .cost = {product({6, read}), sum({read * size_of(x.dtype), lengths.bytes(), y.bytes()})},
         .plan = always(call),
         .check = check});
  return y;
}

void build(const Case& c, Workload& w) {
  const Scores scores{c.size("batch"), c.size("rows"), c.size("cols"), c.choice<Mask>("mask")};
  const Tensor x = ops::activations(w, "x", product({scores.batch, scores.rows}), scores.cols, c.dtype(), kScores);
  add_softmax(w, x, scores, kScale);
}

std::vector<Key> keys() {
  std::vector<Key> keys =
      ops::matrix_keys({choice_key("mask", masks(), "Which scores are left out").as_option("causal")});
  keys.insert(keys.begin(), size_key("batch", "Matrices"));
  return keys;
}

const Registrar softmax_family(
    {.family = {"Softmax", keys(), build},
     .summary = "a scaled and masked softmax along rows",
     .work = "softmax(x / 8): FLOPs = 6 V; bytes = (V + N) s, with N = batch x rows x cols scores of s bytes, of which "
             "V are not masked. Padding adds 8 x batch bytes",
     .example = "batch:16/rows:256..1Kx2/cols:=rows",
     .smoke = {"batch:2/rows:32/cols:64/mask:causal,none,padding", "batch:3/rows:17/cols:33"},
     .smoke_on_cuda = {"batch:2/rows:32/cols:64/launch:graph"},
     .kernels = {"batch:1/rows:3/cols:256,257,66001/mask:causal/dtype:fp32,fp16,bf16/cache:warm",
                 "batch:3/rows:17/cols:33/mask:none,padding/cache:warm"},
     .kind = Registration::Kind::rowwise,
     .edge_keys = "/batch:2/mask:causal,none,padding"});

}  // namespace

Tensor ops::softmax(Workload& w, const Tensor& x, bool causal, float scale) {
  return add_softmax(w, x, {x.rows / x.cols, x.cols, x.cols, causal ? Mask::causal : Mask::none}, scale);
}

}  // namespace layerbench
