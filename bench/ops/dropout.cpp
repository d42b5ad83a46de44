#include "kernels/dropout.h"

#include <fmt/core.h>

#include "bench/ops/ops.h"
#include "bench/registry.h"
#include "common/harness/checker.h"
#include "kernels/enqueue.h"
#include "kernels/reference/rows.h"

namespace layerbench {

// A bias comes with a residual. At p = 0 nothing is drawn and there is no mask, as in a model without dropout.
Tensor ops::bias_dropout_add(Workload& w, const Tensor& x, const Tensor& bias, const Tensor& residual, double p) {
  const Tensor y = w.output("y", x.rows, x.cols, x.dtype);
  const Tensor mask = p > 0 ? w.output("mask", x.rows, x.cols, DType::boolean) : Tensor{};

  const auto call = [=](Stream& stream, const BufferSet& s) {
    kernels::enqueue(
        stream, kernels::Dropout{s[x], s[bias], s[residual], s[y], s[mask], x.rows, x.cols, x.dtype, p, kDropoutKey});
  };
  const auto check = [=](Checker& c) {
    const reference::DropoutMask expected{p, kDropoutKey};
    if (mask) {
      c.expect_each(mask,
                    [&](Index row, Index col) { return Expected{expected.keeps(row * x.cols + col) ? 1.0 : 0.0}; });
    }
    c.expect_each(y, [&](Index row, Index col) {
      const Expected input{c.at(x, row, col)};
      if (!residual) return expected.apply(row * x.cols + col, input);
      const Expected dropped = expected.apply(row * x.cols + col, reference::add(input, {c.at(bias, 0, col)}));
      return reference::add(dropped, {c.at(residual, row, col)});
    });
  };
  w.add({.reads = {x, bias, residual},
         .writes = {y, mask},
         .cases = {matrix_case_name(residual ? "BiasDropoutAdd" : "Dropout", y, fmt::format("/p:{}", p))},
         .cost = {product({(residual ? 2 : 0) + (mask ? 1 : 0), x.count()}),
                  sum({x.bytes(), bias.bytes(), residual.bytes(), y.bytes(), mask.bytes()})},
         .plan = always(call),
         .check = check});
  return y;
}

Tensor ops::dropout(Workload& w, const Tensor& x, double p) { return bias_dropout_add(w, x, {}, {}, p); }

namespace {

std::vector<Key> keys() {
  return ops::matrix_keys({probability_key("p", "The share that is dropped").or_default("0.1")});
}

void build_plain(const Case& c, Workload& w) { ops::dropout(w, ops::matrix_input(w, c), c.number("p")); }

void build_fused(const Case& c, Workload& w) {
  const Tensor x = ops::matrix_input(w, c);
  const Tensor residual = w.input("residual", x.rows, x.cols, x.dtype);
  ops::bias_dropout_add(w, x, ops::bias(w, x.cols, x.dtype), residual, c.number("p"));
}

const Registrar dropout_family(
    {.family = {"Dropout", keys(), build_plain},
     .summary = "dropout, with a mask of bytes",
     .work = "FLOPs = N; bytes = 2 N s + N, with N = rows x cols elements of s bytes. At p:0 both are N less",
     .example = "rows:4K/cols:1K..8Kx2",
     .smoke = {"rows:15/cols:256,257"},
     .smoke_on_cuda = {"rows:16/cols:256/launch:graph"},
     .kernels = {"rows:3/cols:64,65/dtype:fp32,fp16,bf16/cache:warm"},
     .kind = Registration::Kind::elementwise,
     .edge_keys = "/p:0,0.1,0.9"});

const Registrar fused_family(
    {.family = {"BiasDropoutAdd", keys(), build_fused},
     .summary = "dropout(x + bias) + residual",
     .work =
         "FLOPs = 3 N; bytes = (3 N + cols) s + N, with N = rows x cols elements of s bytes. At p:0 both are N less",
     .example = "rows:4K/cols:1K..8Kx2",
     .smoke = {"rows:16/cols:256,257"},
     .smoke_on_cuda = {"rows:16/cols:256/launch:graph"},
     .kernels = {"rows:8/cols:3,64,65/dtype:fp32,fp16,bf16/cache:warm"},
     .kind = Registration::Kind::elementwise,
     .edge_keys = "/p:0,0.5"});

}  // namespace

}  // namespace layerbench
