#include "bench/ops/rotary.h"

#include <fmt/core.h>

#include "bench/ops/ops.h"
#include "bench/registry.h"
#include "common/harness/checker.h"
#include "kernels/enqueue.h"
#include "kernels/reference/rows.h"
#include "kernels/rotary.h"

namespace layerbench::ops {
namespace {

Index heads_in(const Tensor& view) { return view.row_axes.value()[0].count; }
Index tokens_in(const Tensor& view) { return view.rows / heads_in(view); }

kernels::Rotary::Strides strides_of(const Tensor& view) {
  return {view.row_axes.value()[1].stride, view.row_axes.value()[0].stride};
}

class Rotation {
 public:
  Rotation(const Workload& w, std::vector<HeadSection> sections, const Positions& positions)
      : sections_(std::move(sections)), at_(positions), tokens_(tokens_in(sections_.front().x)) {
    for (const HeadSection& section : sections_) {
      is_paged_.push_back(w.tensors()[section.y.id].role == Workload::Role::state);
    }
  }

  Step step(const Workload& w) const {
    Step step{.reads = {at_.angles, at_.page_table}};
    Index angle_bytes = 0;
    for (std::size_t i = 0; i < sections_.size(); ++i) {
      const auto& [x, y, rotates, bias, gamma] = sections_[i];
      step.reads.insert(step.reads.end(), {x, bias, gamma});
      std::vector<Tensor>& changed = is_paged_[i] ? step.updates : step.writes;
      if (std::ranges::count(changed, y.id, &Tensor::id) == 0) changed.push_back(w.tensors()[y.id].tensor);
      const Index read = strides_of(x).head == 0 ? x.bytes() / heads_in(x) : x.bytes();
      step.cost = {
          sum({step.cost.flop_count, product({(bias ? 1 : 0) + (gamma ? 4 : 0) + (rotates ? 3 : 0), x.count()})}),
          sum({step.cost.bytes_moved, read, x.bytes(), bias.bytes(), gamma.bytes()})};
      if (rotates) angle_bytes = bytes_of(x.dtype, product({at_.count, x.cols}));
    }
    step.cost.bytes_moved = sum({step.cost.bytes_moved, angle_bytes});
    return step;
  }

  void operator()(Stream& stream, const BufferSet& s) const {
    const DType dtype = sections_.front().x.dtype;
    kernels::Rotary op{
        .count = static_cast<int>(sections_.size()),
        .tokens = tokens_,
        .seq = at_.count,
        .angles = at_.angles ? s[at_.angles] + bytes_of(dtype, at_.angles.row_start(at_.first)) : nullptr,
        .dtype = dtype,
        .epsilon = kNormEpsilon};
    if (at_.page_table) {
      op.slot = {reinterpret_cast<const std::int32_t*>(s[at_.page_table]) + at_.place / at_.page,
                 at_.page_table.count() / tokens_, at_.page, at_.place % at_.page};
    }
    for (int i = 0; i < op.count; ++i) {
      const auto& [x, y, rotates, bias, gamma] = sections_[i];
      op.sections[i] = {s[x],          s[bias],     s[gamma], s[y],    strides_of(x),
                        strides_of(y), heads_in(x), x.cols,   rotates, is_paged_[i]};
    }
    kernels::enqueue(stream, op);
  }

  void operator()(Checker& c) const {
    for (std::size_t i = 0; i < sections_.size(); ++i) {
      const HeadSection& section = sections_[i];
      if (is_paged_[i]) {
        check_cache(c, section);
      } else {
        c.expect_rows(section.y, [&](Index row) { return expected(c, section, row); });
      }
    }
  }

 private:
  RowExpectation expected(Checker& c, const HeadSection& section, Index row) const {
    const Index heads = heads_in(section.x);
    return reference::rotary(c.row(section.x, row), section.x.cols,
                             {c.row(section.bias, row % heads), c.row(section.gamma), kNormEpsilon,
                              section.rotates ? c.row(at_.angles, at_.first + row / heads % at_.count) : nullptr});
  }

  // Every new token is in its slot, and the other slots are as they were.
  void check_cache(Checker& c, const HeadSection& section) const {
    const Index heads = heads_in(section.x);
    const Tensor table = at_.page_table.reshaped(tokens_, at_.page_table.count() / tokens_);
    std::vector<bool> is_new(tokens_in(section.y));
    for (Index token = 0; token < tokens_; ++token) {
      const Index slot = static_cast<Index>(c.at(table, token, at_.place / at_.page)) * at_.page + at_.place % at_.page;
      is_new[slot] = true;
      for (Index head = 0; head < heads; ++head) {
        const RowExpectation values = expected(c, section, token * heads + head);
        for (Index col = 0; col < section.y.cols; ++col) c.expect(section.y, slot * heads + head, col, values(col));
      }
    }
    for (const Index row : c.sample_rows(section.y)) {
      for (Index col = 0; !is_new[row / heads] && col < section.y.cols; ++col) {
        c.expect(section.y, row, col, {c.before(section.y, row, col)});
      }
    }
  }

  std::vector<HeadSection> sections_;
  std::vector<bool> is_paged_;
  Positions at_;
  Index tokens_;
};

void build(const Case& c, Workload& w) {
  const Index tokens = c.size("tokens");
  const Heads heads{c.size("heads"), c.size("head_dim")};
  if (heads.size % 2 != 0) throw UsageError(fmt::format("head_dim {} is odd, but pairs are rotated", heads.size));
  const Tensor x = activations(w, "x", tokens, product({heads.count, heads.size}), c.dtype());
  const Tensor table = angles(w, tokens, heads.size, x.dtype);
  const Tensor y = w.output("y", x.rows, x.cols, x.dtype);
  rotary(w, {{heads.of(x), heads.of(y), true}}, {.count = tokens, .angles = table});
}

const Registrar rotary_family(
    {.family = {"Rotary",
                with_run_options({size_key("tokens", "Each at a position of its own"),
                                  size_key("heads", "Of queries and keys together"),
                                  size_key("head_dim", "Their size, which is even"), dtype_key()}),
                build},
     .summary = "rotary position embeddings, from a table of cosines and sines",
     .work = "FLOPs = 3 N; bytes = (2 N + tokens x head_dim) s, with N = tokens x heads x head_dim elements of s bytes",
     .example = "tokens:4K/heads:40/head_dim:64,128",
     .smoke = {"tokens:9/heads:3/head_dim:64,10"},
     .smoke_on_cuda = {"tokens:9/heads:3/head_dim:64/launch:graph"},
     .kernels = {"tokens:3/heads:3/head_dim:32,10/dtype:fp32,fp16,bf16/cache:warm"}});

}  // namespace

Tensor Heads::of(const Tensor& matrix) const {
  return matrix.columns(first_col, size)
      .with_rows(product({matrix.rows, count}), {{{count, stride}, {matrix.rows, matrix.row_stride()}}});
}

Tensor angles(Workload& w, Index positions, Index size, DType dtype) {
  return w.input("angles", positions, size, dtype);
}

void rotary(Workload& w, const std::vector<HeadSection>& sections, const Positions& positions) {
  if (sections.size() > kernels::Rotary::kMaxSections) throw std::logic_error("too many sections of heads");
  const Tensor& x = sections.front().x;
  skip_gemm_types(w, x.dtype);
  const Rotation rotation(w, sections, positions);
  Step step = rotation.step(w);
  for (const HeadSection& section : sections) {
    step.cases.push_back(section.rotates ? fmt::format("Rotary/tokens:{}/heads:{}/head_dim:{}/dtype:{}", tokens_in(x),
                                                       heads_in(section.x), section.x.cols, name_of(x.dtype))
                                         : matrix_case_name(section.gamma ? "RmsNorm" : "Copy", section.x));
  }
  step.plan = always(rotation);
  step.check = rotation;
  w.add(step);
}

}  // namespace layerbench::ops
