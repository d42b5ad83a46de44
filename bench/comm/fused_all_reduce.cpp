#include "bench/comm/collectives.h"
#include "bench/comm/strategies.h"
#include "bench/ops/ops.h"
#include "bench/registry.h"
#include "common/cases/mesh.h"
#include "common/harness/checker.h"
#include "kernels/reference/all_reduce.h"
#include "kernels/reference/rows.h"

namespace layerbench {
namespace {

using kernels::Fusion;
using kernels::kFp4Block;

// Far from 1, so that a scale used the wrong way round shows. Normed values up to 13 fit under both.
constexpr float kFp8Scale = 0.03F;
constexpr float kFp4Scale = 200;
constexpr double kFp8Max = 448;

struct Tensors {
  Tensor x, residual, gamma, sum, y, block_scales;
};

Tensors declare(Workload& w, const kernels::FusedShape& shape) {
  const auto [tokens, hidden, dtype, fusion, epsilon, scale] = shape;
  Tensors t{.x = ops::activations(w, "x", tokens, hidden, dtype, {}), .sum = w.output("sum", tokens, hidden, dtype)};
  if (fusion == Fusion::none) return t;
  t.residual = w.input("residual", tokens, hidden, dtype);
  t.gamma = w.input("gamma", 1, hidden, dtype, {0.5F, 1.5F});
  if (fusion != Fusion::residual_rmsnorm_nvfp4) {
    t.y = w.output("y", tokens, hidden, fusion == Fusion::residual_rmsnorm ? dtype : DType::fp8_e4m3);
    return t;
  }
  if (hidden % kFp4Block != 0) w.skip("NVFP4 needs a multiple of 16 as hidden");
  t.y = w.output("y", tokens, hidden, DType::fp4_e2m1);
  t.block_scales = w.partial_output("block_scales", 1,
                                    product({round_up(tokens, 128), round_up(hidden / kFp4Block, 4)}), DType::fp8_e4m3);
  return t;
}

// The values are held against the block scale that was really stored.
void check_nvfp4(Checker& c, const Tensors& t, Index row, const RowExpectation& normed) {
  const Index blocks = t.x.cols / kFp4Block;
  for (Index block = 0; block < blocks; ++block) {
    const Index index = reference::tiled_scale_index(row, block, blocks);
    c.expect(t.block_scales, 0, index,
             reference::scaled(reference::block_maximum(normed, block * kFp4Block), kFp4Scale / 6.0, kFp8Max));
    const double block_scale = c.at(t.block_scales, 0, index);
    for (Index col = block * kFp4Block; col < (block + 1) * kFp4Block; ++col) {
      c.expect(t.y, row, col, reference::scaled(normed(col), block_scale == 0 ? 0 : kFp4Scale / block_scale, 6));
    }
  }
}

void check(Checker& c, const Tensors& t, Fusion fusion, int ranks) {
  c.expect_each(t.sum, [&](Index row, Index col) {
    const Expected sum =
        reference::sum_of_ranks([&](Index rank) { return c.input_of(rank, t.x, row, col); }, ranks, t.x.dtype);
    return t.residual ? reference::add(sum, {c.at(t.residual, row, col)}) : sum;
  });
  const auto normed = [&](Index row) {
    return reference::norm(c.row(t.sum, row), c.row(t.gamma), nullptr, t.sum.cols, ops::kNormEpsilon);
  };
  if (fusion == Fusion::residual_rmsnorm) c.expect_rows(t.y, normed);
  if (fusion == Fusion::residual_rmsnorm_fp8) {
    c.expect_rows(t.y, [&](Index row) {
      return [values = normed(row)](Index col) { return reference::scaled(values(col), 1.0 / kFp8Scale, kFp8Max); };
    });
  }
  if (fusion == Fusion::residual_rmsnorm_nvfp4) {
    for (const Index row : c.sample_rows(t.sum)) check_nvfp4(c, t, row, normed(row));
  }
}

void build(const Case& c, Workload& w) {
  const auto fusion = c.choice<Fusion>("fusion");
  const kernels::FusedShape shape{c.size("tokens"),  c.size("hidden"),
                                  c.dtype(),         fusion,
                                  ops::kNormEpsilon, fusion == Fusion::residual_rmsnorm_fp8 ? kFp8Scale : kFp4Scale};
  const GroupShape group = Mesh::of(c).tp;
  const Tensors t = declare(w, shape);
  w.sum_exactly(t.x, group);
  w.set_link(collective_link(Op::all_reduce, group, t.x.bytes()));

  const auto operands = [t](const BufferSet& s) {
    return kernels::FusedOperands{s[t.x], s[t.residual], s[t.gamma], s[t.sum], s[t.y], s[t.block_scales]};
  };
  w.add({.reads = {t.x, t.residual, t.gamma},
         .writes = {t.sum, t.y, t.block_scales},
         .group = group,
         .cost = {product({t.residual ? 5 : 0, t.x.count()}), t.x.bytes()},
         .plan = [=, strategy = c.choice<Strategy>("strategy")](
                     const Setup& setup) { return plan_all_reduce(setup, strategy, shape, operands); },
         .check = [=](Checker& checker) { check(checker, t, fusion, group.size); }});
}

Family fused_all_reduce() {
  Key fusion = choice_key("fusion", {"none", "residual_rmsnorm", "residual_rmsnorm_fp8", "residual_rmsnorm_nvfp4"},
                          "What follows the sum")
                   .or_all();
  fusion.aliases = {{"RESIDUAL_RMS_NORM", "residual_rmsnorm"},
                    {"RESIDUAL_RMS_NORM_QUANT_FP8", "residual_rmsnorm_fp8"},
                    {"RESIDUAL_RMS_NORM_QUANT_NVFP4", "residual_rmsnorm_nvfp4"}};
  Key strategy = choice_key("strategy", strategy_names(), "NCCL or MPI, or an own kernel on peer memory").or_all();
  strategy.aliases = {{"NCCL", "library"}, {"MPI", "library"}, {"NCCL_SYMMETRIC", "symmetric"}};
  return with_mesh(Parallelism::groups,
                   {"FusedAllReduce",
                    {size_key("tokens", "Rows"), size_key("hidden", "Columns"), fusion, strategy, dtype_key()},
                    build});
}

const Registrar fused_all_reduce_family(
    {.family = fused_all_reduce(),
     .summary = "an all-reduce with a residual, an RMS norm and quantisation",
     .work = "The bandwidths of an AllReduce of tokens x hidden elements; with a fusion, 5 FLOPs for each",
     .example = "tokens:1,16,256/hidden:4K/fusion:residual_rmsnorm",
     .smoke = {"tokens:3/hidden:272/strategy:library,oneshot,twoshot,lamport",
               "tokens:1/hidden:50/fusion:residual_rmsnorm/strategy:oneshot,twoshot,lamport,auto"},
     .smoke_on_cuda =
         {"tokens:3/hidden:272/fusion:residual_rmsnorm/strategy:library,oneshot,twoshot,lamport/launch:graph"},
     .kernels = {
         "tokens:3/hidden:272,50/fusion:residual_rmsnorm/strategy:library,oneshot,twoshot,lamport/dtype:fp32,fp16,bf16",
         "tokens:3/hidden:272/fusion:none,residual_rmsnorm_fp8,residual_rmsnorm_nvfp4/"
         "strategy:library,oneshot,twoshot,lamport"}});

}  // namespace

}  // namespace layerbench
