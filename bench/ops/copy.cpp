#include "kernels/copy.h"

#include "bench/ops/ops.h"
#include "bench/registry.h"
#include "common/harness/checker.h"
#include "kernels/enqueue.h"

namespace layerbench {
namespace {

void build(const Case& c, Workload& w) {
  const Tensor x = ops::matrix_input(w, c);
  const Tensor y = w.output("y", x.rows, x.cols, x.dtype);

  const auto call = [=](Stream& stream, const BufferSet& s) {
    kernels::enqueue(stream, kernels::Copy{s[x], s[y], x.bytes()});
  };
  const auto check = [=](Checker& checker) {
    checker.expect_each(y, [&](Index row, Index col) { return Expected{checker.at(x, row, col)}; });
  };
  w.add({.reads = {x}, .writes = {y}, .cost = {0, sum({x.bytes(), y.bytes()})}, .plan = always(call), .check = check});
}

const Registrar copy_family({.family = {"Copy", ops::matrix_keys(), build},
                             .summary = "a copy: the most that the other operators can reach",
                             .work = "bytes = 2 N s, with N = rows x cols elements of s bytes",
                             .example = "rows:4K/cols:1K..8Kx2",
                             .smoke = {"rows:15/cols:256,257"},
                             .smoke_on_cuda = {"rows:16/cols:256/launch:graph"},
                             .kernels = {"rows:3/cols:65/cache:cold"},
                             .kind = Registration::Kind::elementwise});

}  // namespace

}  // namespace layerbench
