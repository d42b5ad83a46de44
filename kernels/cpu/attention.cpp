#include "kernels/attention.h"

#include <cmath>

#include "common/device/cpu/threads.h"

namespace layerbench::kernels {
namespace {

void attend(const AttentionShape& s, const AttentionOperands& x, Index row) {
  const auto at = [&](const void* data, Index index) {
    return static_cast<float>(decode(s.dtype, static_cast<const std::byte*>(data), index));
  };
  const Index head = row % s.heads;
  const Index token = row / s.heads;
  const Index sequence = token / s.seq;
  const Index kv_head = head / (s.heads / s.kv_heads);
  float greatest = s.sinks ? x.sinks[head] : -INFINITY;
  float total = s.sinks ? 1 : 0;
  std::vector<float> sums(s.v_dim);
  for (Index key = s.first_key(token % s.seq); key < s.end_key(token % s.seq); ++key) {
    const Index place = s.page > 0
                            ? x.page_table[sequence * s.pages_per_sequence() + key / s.page] * s.page + key % s.page
                            : sequence * s.kv_seq + key;
    float logit = 0;
    for (Index i = 0; i < s.head_dim; ++i) {
      logit += at(x.q, token * s.q.token + head * s.q.head + i) * at(x.k, place * s.k.token + kv_head * s.k.head + i);
    }
    logit = s.softcap > 0 ? s.softcap * std::tanh(logit * s.scale / s.softcap) : logit * s.scale;
    const float shrink = std::exp(greatest - std::max(greatest, logit));
    greatest = std::max(greatest, logit);
    const float weight = std::exp(logit - greatest);
    total = total * shrink + weight;
    for (Index i = 0; i < s.v_dim; ++i) {
      sums[i] = sums[i] * shrink + weight * at(x.v, place * s.v.token + kv_head * s.v.head + i);
    }
  }
  for (Index i = 0; i < s.v_dim; ++i) {
    const float value = sums[i] / total;
    if (s.dtype == DType::fp32) {
      static_cast<float*>(x.o)[row * s.v_dim + i] = value;
    } else {
      static_cast<std::uint16_t*>(x.o)[row * s.v_dim + i] =
          static_cast<std::uint16_t>(s.dtype == DType::fp16 ? Fp16::bits_of(value) : Bf16::bits_of(value));
    }
  }
}

}  // namespace

std::vector<AttentionAlgorithm> AttentionSearch::on_cpu(Stream& /*stream*/) const {
  return {{"", [s = shape.with_strides()](Stream&, const AttentionOperands& x) {
             parallel_for(s.batch * s.seq * s.heads, 1, [&](Index begin, Index end) {
               for (Index row = begin; row < end; ++row) attend(s, x, row);
             });
           }}};
}

}  // namespace layerbench::kernels
