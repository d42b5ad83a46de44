#pragma once

#include "bench/ops/attention_check.h"
#include "common/cases/pattern.h"
#include "common/harness/checker.h"
#include "kernels/enqueue.h"
#include "tests/support/device_tests.h"

namespace layerbench::device_tests {

// How the operands lie in memory.
enum class Packing {
  dense,
  padded,  // with a gap after each head and each token
  latent   // V is the first columns of K
};

// Checks the algorithm of a shape whose name starts so. A race would only have its winner checked.
inline Outcome check_attention_by(const std::string& name, kernels::AttentionShape s, Packing packing = Packing::dense,
                                  const std::string& options = "cache:warm") {
  if (packing == Packing::padded) {
    s.q = {s.heads * (s.head_dim + 8) + 16, s.head_dim + 8};
    s.k = {s.kv_heads * (s.head_dim + 16) + 8, s.head_dim + 16};
    s.v = {s.kv_heads * (s.v_dim + 24) + 32, s.v_dim + 24};
  }
  if (packing == Packing::latent) s.v = s.with_strides().k;
  s = s.with_strides();
  const auto build = [&](Workload& w) {
    const Index slots = s.batch * (s.page > 0 ? s.pages_per_sequence() * s.page : s.kv_seq);
    ops::AttentionTensors t;
    t.q = w.input("Q", s.batch * s.seq, s.q.token, s.dtype, {.stripe = s.q.head});
    t.k = w.input("K", slots, s.k.token, s.dtype);
    t.v = packing == Packing::latent ? t.k : w.input("V", slots, s.v.token, s.dtype);
    if (s.page > 0) t.page_table = ops::page_table(w, s);
    if (s.sinks) t.sinks = w.input("sinks", 1, s.heads, DType::fp32, {0, 4});
    const Tensor o = w.output("O", s.batch * s.seq, s.heads * s.v_dim, s.dtype);
    const auto operands = [=](const BufferSet& b) {
      return kernels::AttentionOperands{b[t.q],
                                        b[t.k],
                                        b[t.v],
                                        reinterpret_cast<const std::int32_t*>(b[t.page_table]),
                                        reinterpret_cast<const float*>(b[t.sinks]),
                                        b[o]};
    };
    const auto plan = [=](const Setup& setup) -> std::vector<Candidate> {
      std::string names;
      for (const auto& found :
           kernels::enqueue(setup.stream, kernels::AttentionSearch{s, operands(setup.buffers), true})) {
        if (found.name.starts_with(name)) {
          return {{"", [=](Stream& on, const BufferSet& b) { found.enqueue(on, operands(b)); }}};
        }
        names += " " + found.name;
      }
      throw Skip("there is only" + names);
    };
    w.add({.reads = {t.q, t.k, t.v, t.page_table, t.sinks},
           .writes = {o},
           .cost = {1, 1},
           .plan = plan,
           .check = [=](Checker& c) { ops::check_attention(c, s, t, o); }});
  };
  const Families families{{"Test", with_run_options({}), [&](const Case& /*spec*/, Workload& w) { build(w); }}};
  const Case spec = Pattern("Test/" + options, families, {}).cases().front();
  return harness().ranks.attempt([&] { const PreparedCase checked(spec, harness()); });
}

}  // namespace layerbench::device_tests
