// Loops over arrays, a vector or a block of vectors at a time, and over threads.
#if defined(LAYERBENCH_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAYERBENCH_LOOPS_INL_H
#undef LAYERBENCH_LOOPS_INL_H
#else
#define LAYERBENCH_LOOPS_INL_H
#endif

#include <hwy/cache_control.h>

#include "common/device/cpu/threads.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace layerbench::kernels::HWY_NAMESPACE {

template <class Body>
HWY_INLINE void for_each_vector(Index begin, Index end, const Body& body) {
  Index at = begin;
  for (; at + lanes() <= end; at += lanes()) body(Whole<false>{at});
  if (at < end) body(Piece{at, end - at});
}

template <class T>
HWY_INLINE void widen_row(const T* from, Index count, float* to) {
  for_each_vector(0, count, [=](auto at) HWY_ATTR { at.store(to, at.load(from)); });
}

// Two vectors of results. A pair of bf16 ones takes one shuffle and one store.
template <bool Streaming, Ties Rule = Ties::to_even, class T>
HWY_INLINE void store_two(T* to, Vec first, Vec second) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
    const hn::Repartition<std::uint16_t, D> halves;
    const auto bits = hn::ConcatOdd(halves, hn::BitCast(halves, rounded_to_bf16<Rule>(second)),
                                    hn::BitCast(halves, rounded_to_bf16<Rule>(first)));
    auto* words = reinterpret_cast<std::uint16_t*>(to);
    return Streaming ? hn::Stream(bits, halves, words) : hn::StoreU(bits, halves, words);
  }
#endif
  Whole<Streaming>{0}.store(to, first);
  Whole<Streaming>{lanes()}.store(to, second);
}

// Loops take four vectors at a time: their chains of operations are long, and only side by side do they fill a core.
HWY_INLINE Index block_size() { return 4 * lanes(); }

inline constexpr Index kLineBytes = 64;

// Asks for a block that will be read later.
template <class T>
HWY_INLINE void prefetch_block(const T* block) {
  for (Index at = 0; at < block_size(); at += kLineBytes / sizeof(T)) hwy::Prefetch(block + at);
}

// y = value(position) for one block. Streaming stores skip the read that an ordinary one starts with; their blocks must
// start on a cache line.
template <Ties Rule = Ties::to_even, class T, class Value>
HWY_INLINE void write_block(T* y, Index at, bool streaming, const Value& value) {
  const Vec first = value(Whole<false>{at});
  const Vec second = value(Whole<false>{at + lanes()});
  const Vec third = value(Whole<false>{at + 2 * lanes()});
  const Vec fourth = value(Whole<false>{at + 3 * lanes()});
  if (streaming) {
    store_two<true, Rule>(y + at, first, second);
    store_two<true, Rule>(y + at + 2 * lanes(), third, fourth);
  } else {
    store_two<false, Rule>(y + at, first, second);
    store_two<false, Rule>(y + at + 2 * lanes(), third, fourth);
  }
}

// y = value(position) over a stretch. `ahead(at)` comes before each whole block.
template <class T, class Value, class Ahead>
HWY_INLINE void write_values(T* y, Index begin, Index end, bool streaming, const Value& value, const Ahead& ahead) {
  const auto to_line = static_cast<Index>(-reinterpret_cast<std::uintptr_t>(y + begin) % kLineBytes / sizeof(T));
  const Index first = streaming ? std::min(end, begin + to_line) : begin;
  Index at = first;
  for (; at + block_size() <= end; at += block_size()) {
    ahead(at);
    write_block(y, at, streaming, value);
  }
  // One copy of this code serves both ends.
#pragma GCC unroll 1
  for (const bool is_head : {true, false}) {
    for_each_vector(is_head ? begin : at, is_head ? first : end,
                    [=](auto edge) HWY_ATTR { edge.store(y, value(edge)); });
  }
}

template <class T, class Value>
HWY_INLINE void write_values(T* y, Index begin, Index end, bool streaming, const Value& value) {
  write_values(y, begin, end, streaming, value, [](Index) {});
}

// Stretches of this length are added in double, as an fp32 sum stops growing on very long rows.
inline constexpr Index kLongestSum = 8 * kKiB;

// The sum of `term(position)` over a row.
template <class Term>
HWY_INLINE double sum_over(Index count, const Term& term) {
  double total = 0;
  for (Index at = 0; at < count;) {
    const Index end = std::min(count, at + kLongestSum);
    Vec first = splat(0);
    Vec second = splat(0);
    Vec third = splat(0);
    Vec fourth = splat(0);
    for (; at + block_size() <= end; at += block_size()) {
      first = hn::Add(first, term(Whole<false>{at}));
      second = hn::Add(second, term(Whole<false>{at + lanes()}));
      third = hn::Add(third, term(Whole<false>{at + 2 * lanes()}));
      fourth = hn::Add(fourth, term(Whole<false>{at + 3 * lanes()}));
    }
    for_each_vector(at, end, [&](auto position) HWY_ATTR { first = hn::Add(first, position.pad(term(position), 0)); });
    total += hn::GetLane(hn::SumOfLanes(D{}, hn::Add(hn::Add(first, second), hn::Add(third, fourth))));
    at = end;
  }
  return total;
}

// Shares whole rows out among the threads: `body(row)`.
template <class Body>
void parallel_rows(Index rows, Index cols, const Body& body) {
  parallel_for(rows, ceil_div(kElementsPerThread, cols), [&](Index begin, Index end) HWY_ATTR {
    for (Index row = begin; row < end; ++row) body(row);
    hwy::FlushStream();
  });
}

// The same in tiles, so that one long row uses all threads too: `body(row, begin, end)`.
inline constexpr Index kTile = 2 * kKiB;

template <class Body>
void parallel_tiles(Index rows, Index cols, const Body& body) {
  const Index tiles_per_row = ceil_div(cols, kTile);
  parallel_rows(rows * tiles_per_row, std::min(cols, kTile), [&](Index tile) HWY_ATTR {
    const Index begin = tile % tiles_per_row * kTile;
    body(tile / tiles_per_row, begin, std::min(cols, begin + kTile));
  });
}

}  // namespace layerbench::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
