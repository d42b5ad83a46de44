// One query's attention is bound by reading K and V. A task takes neighbouring KV heads together, so that it reads
// whole stretches of memory, and widens each element in a register.
#include "kernels/cpu/attention_task.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention_dots.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace layerbench::kernels::HWY_NAMESPACE {
namespace {

constexpr Index kTileKeys = 16;
constexpr Index kKeysAhead = 4;
constexpr Index kRowsAtOnce = 4;
constexpr Index kAtOnce = kHas32Registers ? 4 : 2;  // keys, or vectors of V
constexpr Index kMemoryPage = 4 * kKiB;

// A head is taken in pairs of vectors, of which the last may overlap the one before.
HWY_INLINE Index pair_size() { return 2 * lanes(); }
HWY_INLINE Index pair_start(Index at, Index size) { return std::min(at, size - pair_size()); }

// Those of bf16 are the even and the odd elements, which take one operation each.
template <class T>
constexpr bool kInterleaved = std::is_same_v<T, hwy::bfloat16_t>;

template <class T>
HWY_INLINE Vec half_of(const T* pair, Index half) {
  if constexpr (kInterleaved<T>) {
    const Ints both = hn::LoadU(DOf<std::int32_t>{}, reinterpret_cast<const std::int32_t*>(pair));
    return hn::BitCast(D{}, half == 0 ? hn::ShiftLeft<16>(both) : hn::And(both, splat_int(~0xffff)));
  } else {
    return widen(pair + half * lanes());
  }
}

// Where element `i` of a pair is in its two vectors.
template <class T>
HWY_INLINE Index place_in_pair(Index i) {
  return kInterleaved<T> ? i % 2 * lanes() + i / 2 : i;
}

HWY_INLINE Index padded_rows(const AttentionShape& s) {
  return s.heads == s.kv_heads ? 1 : round_up(s.heads / s.kv_heads, kRowsAtOnce);
}

// A row's state in the scratch: its greatest logit in every lane, its total lane by lane, its query and its sums.
struct RowLayout {
  Index total = lanes();
  Index q = 2 * lanes();
  Index o;
  Index size;

  explicit RowLayout(const AttentionShape& s)
      : o(q + round_up(s.head_dim, pair_size())), size(o + round_up(s.v_dim, pair_size())) {}
};

// One head of a tile's keys or values. Distances are in elements.
template <class T>
struct HeadTile {
  const T* head;
  const Index* offsets;
  Index size;
  Index next;  // to the head that is read after this one

  // Asks for the same elements of a later key. All of a tile's keys may share a cache set, so it can't look far ahead.
  HWY_INLINE void prefetch(Index key, const T* from, Index count) const {
    const Index later = key + kKeysAhead;
    from += offsets[later % kTileKeys] - offsets[key] + (later >= kTileKeys ? next : 0);
    for (Index at = 0; at < count; at += kLineBytes / sizeof(T)) hwy::Prefetch(from + at);
  }
};

// The products of rows and kAtOnce keys, each as a vector whose lanes are yet to be added up.
template <class T, Index... I>
HWY_NOINLINE void multiply_keys(Numbers<I...> /*sums*/, const HeadTile<T>& k, const float* q, Index spacing,
                                float* to) {
  for (Index key = 0; key < kTileKeys; key += kAtOnce) {
    [&](auto... sums) HWY_ATTR {
      for (Index at = 0; at < k.size; at += pair_size()) {
        const auto pair = [&](Index i)
                              HWY_ATTR { return k.head + pair_start(at, k.size) + k.offsets[key + i % kAtOnce]; };
        for (Index i = 0; i < kAtOnce; ++i) k.prefetch(key, pair(i), pair_size());
        ((sums = hn::MulAdd(widen(q + I / kAtOnce * spacing + at), half_of(pair(I), 0), sums)), ...);
        ((sums = hn::MulAdd(widen(q + I / kAtOnce * spacing + at + lanes()), half_of(pair(I), 1), sums)), ...);
      }
      (hn::Store(sums, D{}, to + (I / kAtOnce * kTileKeys + key + I % kAtOnce) * lanes()), ...);
    }(zero_for<I>()...);
  }
}

// The sum of each of lanes() vectors, by adding neighbours again and again.
template <Index Count = hn::MaxLanes(D{})>
HWY_INLINE Vec lane_sums(const float* vectors) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (Count > 1) {
    const Vec low = lane_sums<Count / 2>(vectors);
    if (Count > lanes()) return low;
    const Vec high = lane_sums<Count / 2>(vectors + Count / 2 * lanes());
    return hn::Add(hn::ConcatEven(D{}, high, low), hn::ConcatOdd(D{}, high, low));
  }
#endif
  return widen(vectors);
}

// Turns a row's logits into weights, and shrinks what it has gathered if one of them is its greatest so far.
HWY_INLINE void soften(const RowLayout& layout, float* row, float* logits) {
  Vec greatest = widen(row);
  for (Index at = 0; at < kTileKeys; at += lanes()) greatest = hn::Max(greatest, widen(logits + at));
  Vec total = widen(row + layout.total);
  if (!hn::AllTrue(D{}, hn::Eq(greatest, widen(row)))) {
    greatest = hn::MaxOfLanes(D{}, greatest);
    const Vec factor = weight_of(widen(row), greatest);
    hn::Store(greatest, D{}, row);
    total = hn::Mul(total, factor);
    for (float* at = row + layout.o; at < row + layout.size; at += lanes())
      hn::Store(hn::Mul(widen(at), factor), D{}, at);
  }
  for (Index at = 0; at < kTileKeys; at += lanes()) {
    const Vec weight = weight_of(widen(logits + at), greatest);
    hn::Store(weight, D{}, logits + at);
    total = hn::Add(total, weight);
  }
  hn::Store(total, D{}, row + layout.total);
}

// Adds to `Vectors` vectors of each row's sums, from element `at` on.
template <Index Vectors, class T, Index... I>
HWY_NOINLINE void add_values(Numbers<I...> /*sums*/, const HeadTile<T>& v, Index at, const float* weights, float* o,
                             Index spacing) {
  const auto place = [&](Index i) HWY_ATTR { return o + i / Vectors * spacing + at + i % Vectors * lanes(); };
  const T* first = v.head + pair_start(at, v.size);
  [&](auto... sums) HWY_ATTR {
#pragma GCC unroll 1
    for (Index key = 0; key < kTileKeys; ++key) {
      const T* from = first + v.offsets[key];
      v.prefetch(key, from, Vectors * lanes());
      ((sums = hn::MulAdd(splat(weights[I / Vectors * kTileKeys + key]),
                          half_of(from + I % Vectors / 2 * pair_size(), I % 2), sums)),
       ...);
    }
    (hn::Store(sums, D{}, place(I)), ...);
  }(widen(place(I))...);
}

template <Index Rows, class T>
void attend(const AttentionShape& s, const RowLayout& layout, const HeadTile<T>& k, const HeadTile<T>& v, Index count,
            float* rows) {
  HWY_ALIGN float products[Rows * kTileKeys * kMaxLanes];
  HWY_ALIGN float scores[Rows * kTileKeys];
  multiply_keys(NumbersBelow<Rows * kAtOnce>{}, k, rows + layout.q, layout.size, products);
  for (Index at = 0; at < Rows * kTileKeys; at += lanes())
    hn::Store(lane_sums(products + at * lanes()), D{}, scores + at);
  cap_logits(s, scores, Rows * kTileKeys);
  for (Index row = 0; row < Rows; ++row) {
    float* logits = scores + row * kTileKeys;
    std::fill(logits + count, logits + kTileKeys, -INFINITY);
    soften(layout, rows + row * layout.size, logits);
  }
  Index at = 0;
  for (; at + kAtOnce * lanes() <= v.size; at += kAtOnce * lanes()) {
    add_values<kAtOnce>(NumbersBelow<Rows * kAtOnce>{}, v, at, scores, rows + layout.o, layout.size);
  }
  for (; at < v.size; at += pair_size())
    add_values<2>(NumbersBelow<Rows * 2>{}, v, at, scores, rows + layout.o, layout.size);
}

// Where a tile's keys and values are, in elements. The last key stands in for those that it lacks.
struct Tile {
  Index count;
  Index k[kTileKeys];
  Index v[kTileKeys];
};

// The processor fetches ahead in a few dozen memory pages at once, if each is read from start to end. So where a page
// holds several keys, they go to successive tiles.
Tile tile_at(const AttentionTask& task, Index number) {
  const AttentionShape& s = task.shape;
  const Index per_page = std::max<Index>(1, kMemoryPage / (s.k.token * size_of(s.dtype)));
  const Index step = (number / per_page + 1) * per_page * kTileKeys <= task.keys.size() ? per_page : 1;
  const Index first = task.keys.begin + number / step * step * kTileKeys + number % step;
  Tile tile{.count = std::min(kTileKeys, task.keys.end - first)};
  for (Index key = 0; key < kTileKeys; ++key) {
    const Index slot = task.slot(std::min(first + key * step, task.keys.end - 1));
    tile.k[key] = slot * s.k.token;
    tile.v[key] = slot * s.v.token;
  }
  return tile;
}

template <class T>
void start(const AttentionShape& s, const RowLayout& layout, const T* q, float* row) {
  hn::Store(splat(PartialRow::kNoLogit), D{}, row);
  for (Index at = 0; at < s.head_dim; at += pair_size()) {
    T pair[2 * kMaxLanes]{};  // with zeros where it overlaps
    std::copy(q + at, q + std::min(at + pair_size(), s.head_dim), pair + (at - pair_start(at, s.head_dim)));
    for (const Index half : {0, 1}) {
      hn::Store(hn::Mul(half_of(pair, half), splat(q_factor(s))), D{}, row + layout.q + at + half * lanes());
    }
  }
}

// Puts the sums in order.
template <class T>
PartialRow finished(const AttentionShape& s, const RowLayout& layout, float* row) {
  float* sums = row + layout.o;
  for (Index at = 0; at < s.v_dim; at += pair_size()) {
    float pair[2 * kMaxLanes];
    for (Index i = 0; i < pair_size(); ++i) pair[i] = sums[at + place_in_pair<T>(i)];
    std::copy_n(pair, pair_size(), sums + pair_start(at, s.v_dim));
  }
  return {row[0], hn::GetLane(hn::SumOfLanes(D{}, widen(row + layout.total))), sums};
}

template <class T>
void run_dots(const AttentionTask& task) {
  const AttentionShape& s = task.shape;
  const RowLayout layout(s);
  const Index rows = padded_rows(s);
  const Index first = task.kv_heads.begin;
  const Index end = task.kv_heads.end;
  const auto state = [&](Index head, Index row)
                         HWY_ATTR { return task.scratch + ((head - first) * rows + row) * layout.size; };

  std::fill(task.scratch, state(end, 0), 0.0F);
  for (Index head = first; head < end; ++head) {
    for (Index row = 0; row < task.rows.end; ++row) {
      start(s, layout, static_cast<const T*>(task.operands.q) + task.q_offset(head, row), state(head, row));
    }
  }

  Tile next = tile_at(task, 0);
  for (Index number = 1; next.count > 0; ++number) {
    const Tile tile = std::exchange(next, tile_at(task, number));
    for (Index head = first; head < end; ++head) {
      const auto part = [&](const void* data, Index stride, Index size, const Index* now, const Index* then) HWY_ATTR {
        const Index ahead = head + 1 < end ? stride : then[0] - now[0] - (head - first) * stride;
        return HeadTile<T>{static_cast<const T*>(data) + head * stride, now, size, ahead};
      };
      const HeadTile<T> k = part(task.operands.k, s.k.head, s.head_dim, tile.k, next.k);
      const HeadTile<T> v = part(task.operands.v, s.v.head, s.v_dim, tile.v, next.v);
      for (Index row = 0; row < rows; row += kRowsAtOnce) {
        (rows == 1 ? attend<1, T> : attend<kRowsAtOnce, T>)(s, layout, k, v, tile.count, state(head, row));
      }
    }
  }

  for (Index head = first; head < end; ++head) {
    for (Index row = 0; row < task.rows.end; ++row) task.finish(head, row, finished<T>(s, layout, state(head, row)));
  }
}

}  // namespace

std::optional<AttentionKernel> dots_kernel(const AttentionShape& s) {
  if (s.seq > 1 || std::min(s.head_dim, s.v_dim) < pair_size()) return std::nullopt;
  const Index in_a_page = std::max<Index>(1, kMemoryPage / (s.head_dim * size_of(s.dtype)));
  const Index heads = ceil_div(s.kv_heads, ceil_div(s.kv_heads, in_a_page));
  AttentionKernel kernel{"own dot products", heads, s.heads / s.kv_heads, heads * padded_rows(s) * RowLayout(s).size};
  visit_cpu_type(s.dtype, [&](auto element) HWY_ATTR { kernel.run = run_dots<decltype(element)>; });
  return kernel;
}

}  // namespace layerbench::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace layerbench::kernels {

HWY_EXPORT(dots_kernel);

std::optional<AttentionKernel> attention_by_dots(const AttentionShape& shape) {
  return HWY_DYNAMIC_DISPATCH(dots_kernel)(shape);
}

}  // namespace layerbench::kernels
#endif
