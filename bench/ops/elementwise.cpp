#include "bench/ops/elementwise.h"

#include <fmt/core.h>

#include "bench/ops/ops.h"
#include "common/harness/checker.h"
#include "kernels/elementwise.h"

namespace layerbench::ops {

Tensor elementwise(Workload& w, const ElementwiseOperator& op, const Tensor& x, const Tensor& bias) {
  const Tensor y = w.output("y", x.rows, x.cols / op.operands, x.dtype);

  const auto plan = [=](const Setup& setup) {
    const kernels::ElementwiseKernel kernel = kernels::find_kernel(op.name, setup.stream.device().info().backend);
    const auto call = [=](Stream& stream, const BufferSet& s) {
      kernel(stream, {s[x], s[bias], s[y], y.rows, y.cols, y.dtype});
    };
    return std::vector<Candidate>{{"", call}};
  };
  const auto check = [=](Checker& c) {
    std::vector<Expected> values(op.operands + (bias ? 1 : 0));
    c.expect_each(y, [&](Index row, Index col) {
      for (Index i = 0; i < op.operands; ++i) values[i] = {c.at(x, row, i * y.cols + col)};
      if (bias) values.back() = {c.at(bias, 0, col)};
      return op.reference(values, y.dtype);
    });
  };
  w.add({.reads = {x, bias},
         .writes = {y},
         .cases = {matrix_case_name(op.name, y)},
         .cost = {product({op.flops_per_element, y.count()}), sum({x.bytes(), bias.bytes(), y.bytes()})},
         .plan = plan,
         .check = check});
  return y;
}

Registration registration_of(const ElementwiseOperator& op) {
  const auto build = [op](const Case& c, Workload& w) {
    const Tensor x = activations(w, "x", c.size("rows"), product({op.operands, c.size("cols")}), c.dtype());
    elementwise(w, op, x, op.has_bias ? bias(w, c.size("cols"), x.dtype) : Tensor{});
  };
  // With a bias, rows narrower than a pack have a kernel of their own.
  const std::string widths = op.has_bias ? "3,64,65" : "64,65";
  return {.family = {op.name, matrix_keys(), build},
          .summary = op.summary,
          .work = fmt::format("FLOPs = {} N; bytes = {} N s{}, with N = rows x cols elements of s bytes",
                              op.flops_per_element, op.operands + 1, op.has_bias ? " + cols s" : ""),
          .example = "rows:4K/cols:1K..8Kx2",
          .smoke = {"rows:16/cols:256,257"},
          .smoke_on_cuda = {"rows:16/cols:256/launch:graph"},
          .kernels = {"rows:8/cols:" + widths + "/dtype:fp32,fp16,bf16/cache:warm"},
          .kind = Registration::Kind::elementwise};
}

}  // namespace layerbench::ops
