#include "kernels/softmax.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/softmax.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/exp-inl.h"
#include "kernels/cpu/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace layerbench::kernels::HWY_NAMESPACE {

// Rows up to this length keep their weights between the passes; longer ones compute them twice.
constexpr Index kMaxKept = 16 * kKiB;

// Lane by lane, of two vectors' worth of elements.
template <class T>
HWY_INLINE Vec greater_of_two(const T* x) {
  return hn::Max(widen(x), widen(x + lanes()));
}

// Their order doesn't matter, so the two halves of each word are widened where they are.
HWY_INLINE Vec greater_of_two(const hwy::bfloat16_t* x) {
  const Ints pairs = hn::LoadU(DOf<std::int32_t>{}, reinterpret_cast<const std::int32_t*>(x));
  return hn::Max(hn::BitCast(D{}, hn::ShiftLeft<16>(pairs)), hn::BitCast(D{}, hn::And(pairs, splat_int(~0xffff))));
}

// Of whole blocks.
template <class T>
HWY_INLINE Vec greatest_of(const T* x, Index count, Vec greatest) {
  for (Index at = 0; at < count; at += block_size()) {
    greatest = hn::Max(greatest, hn::Max(greater_of_two(x + at), greater_of_two(x + at + 2 * lanes())));
  }
  return greatest;
}

// The visible scores of a row: whole blocks, and a copy of the last one with minus infinity beyond the mask's edge.
template <class T>
class Scores {
 public:
  HWY_INLINE Scores(const T* x, Index cols, Index visible, float scale)
      : x_(x), whole_((visible - 1) / block_size() * block_size()), factor_(scale * kLog2E) {
    const T* last = x + whole_;
    T copy[4 * kMaxLanes];
    if (whole_ + block_size() > cols) {
      std::memset(static_cast<void*>(copy), 0, sizeof copy);
      last = static_cast<const T*>(std::memcpy(copy, last, (visible - whole_) * sizeof(T)));
    }
    for (Index at = 0; at < block_size(); at += lanes()) {
      const auto is_seen = hn::Lt(hn::Iota(D{}, 0), splat(static_cast<float>(visible - whole_ - at)));
      hn::Store(hn::IfThenElse(is_seen, widen(last + at), splat(-INFINITY)), D{}, edge_ + at);
    }
    const Vec greatest = greatest_of(edge_, block_size(), greatest_of(x, whole_, splat(-INFINITY)));
    shift_ = -factor_ * hn::GetLane(hn::MaxOfLanes(D{}, greatest));
  }

  Index whole() const { return whole_; }

  // Both give a function of a position, the second of one within the last block.
  HWY_INLINE auto weights() const {
    return [x = x_, factor = splat(factor_), shift = splat(shift_)](auto at)
               HWY_ATTR { return exp2(hn::MulAdd(at.load(x), factor, shift)); };
  }
  HWY_INLINE auto last_weights() const {
    return [this](auto at) HWY_ATTR {
      const Vec scores = at.load(edge_);
      return hn::IfThenZeroElse(hn::Eq(scores, splat(-INFINITY)),
                                exp2(hn::MulAdd(scores, splat(factor_), splat(shift_))));
    };
  }

 private:
  HWY_ALIGN float edge_[4 * kMaxLanes];
  const T* x_;
  Index whole_;
  float factor_;
  float shift_;
};

// A row whose weights are known. It goes out while the next one is computed, so that stores and arithmetic overlap.
template <class T>
struct PendingRow {
  T* y = nullptr;
  Index cols = 0;
  bool streaming = false;
  const float* weights = nullptr;
  Index weight_count = 0;  // whole blocks, filled up with zeros
  float reciprocal = 0;
  Index written = 0;

  HWY_INLINE auto values() const {
    return [from = weights, factor = splat(reciprocal)](auto at) HWY_ATTR { return hn::Mul(at.load(from), factor); };
  }

  HWY_INLINE void write_blocks(Index count) {
    if (streaming && reinterpret_cast<std::uintptr_t>(y) % kLineBytes != 0) return;
    for (; count > 0 && written + block_size() <= cols; --count, written += block_size()) {
      if (written < weight_count) {
        write_block<Ties::away>(y, written, streaming, values());
      } else {
        write_block(y, written, streaming, [](auto) HWY_ATTR { return splat(0); });
      }
    }
  }

  HWY_INLINE void finish() {
    write_blocks(cols);
    if (written == cols) return;
    const Index edge = std::clamp(weight_count, written, cols);
    write_values(y, written, edge, streaming, values());
    write_values(y, edge, cols, streaming, [](auto) HWY_ATTR { return splat(0); });
  }
};

template <class T>
void long_row(const Scores<T>& scores, T* y, Index cols, Index visible, bool streaming) {
  const auto weight = scores.weights();
  const Vec reciprocal = splat(static_cast<float>(1 / sum_over(visible, weight)));
  write_values(y, 0, visible, streaming, [=](auto at) HWY_ATTR { return hn::Mul(weight(at), reciprocal); });
  write_values(y, visible, cols, streaming, [](auto) HWY_ATTR { return splat(0); });
}

template <class T>
void softmax_rows(const Softmax& op, Index begin, Index end, bool streaming) {
  const Index cols = op.cols;
  HWY_ALIGN float kept[2][kMaxKept];
  PendingRow<T> pending;
  for (Index row = begin; row < end; ++row) {
    const T* x = static_cast<const T*>(op.x) + row * cols;
    T* y = static_cast<T*>(op.y) + row * cols;
    const Index visible = op.visible(row);
    const Scores<T> scores(x, cols, visible, op.scale);
    if (visible > kMaxKept) {
      long_row(scores, y, cols, visible, streaming);
      continue;
    }

    float* weights = kept[pending.weights == kept[0] ? 1 : 0];
    Vec total = splat(0);
    const auto keep = [&](float* to, Index at, const auto& weight) HWY_ATTR {
      write_block(to, at, false, [&](auto position) HWY_ATTR {
        const Vec values = weight(position);
        total = hn::Add(total, values);
        return values;
      });
    };
    const T* later = row + 2 < end ? x + 2 * cols : x;
    const Index blocks_per_step = cols > 2 * visible ? 3 : 2;
    const auto weight = scores.weights();
    for (Index at = 0; at < scores.whole(); at += block_size()) {
      prefetch_block(later + at);
      keep(weights, at, weight);
      pending.write_blocks(blocks_per_step);
    }
    prefetch_block(later + scores.whole());
    keep(weights + scores.whole(), 0, scores.last_weights());
    pending.finish();
    pending = {y, cols, streaming, weights, scores.whole() + block_size(), 1 / hn::GetLane(hn::SumOfLanes(D{}, total))};
  }
  pending.finish();
  hwy::FlushStream();
}

void softmax(const Softmax& op, bool streaming) {
  visit_cpu_type(op.dtype, [&](auto element) HWY_ATTR {
    parallel_for(op.batch * op.rows, ceil_div(kElementsPerThread, op.cols),
                 [&](Index begin, Index end) HWY_ATTR { softmax_rows<decltype(element)>(op, begin, end, streaming); });
  });
}

}  // namespace layerbench::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace layerbench::kernels {

HWY_EXPORT(softmax);

void Softmax::on_cpu(Stream& /*stream*/) const {
  HWY_DYNAMIC_DISPATCH(softmax)(*this, should_stream(batch * rows * cols * size_of(dtype)));
}

}  // namespace layerbench::kernels
#endif
