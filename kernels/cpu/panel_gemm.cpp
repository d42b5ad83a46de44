#include "kernels/cpu/panel_gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/panel_gemm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace layerbench::kernels::HWY_NAMESPACE {

// Six rows of two vectors leave four of sixteen registers for the operands.
constexpr Index kRows = 6;
constexpr Index kMaxDepth = 256;
constexpr Index kChunkElements = 64 * kKiB;    // of B, which stay in a core's cache while A passes
constexpr Index kRowSpacing = kMaxDepth + 16;  // odd in lines, so that the rows fall into different cache sets
constexpr Index kRowsAtOnce = 171 * kRows;     // whose sums are kept between slabs

HWY_INLINE Index panel_width() { return 2 * lanes(); }

// A stretch of k. Long sums go through several of equal depth.
struct Slab {
  Index begin;
  Index depth;
  bool is_first;
  bool is_last;
};

HWY_INLINE Index slab_depth(const GemmShape& s) { return ceil_div(s.k, ceil_div(s.k, kMaxDepth)); }
HWY_INLINE Index panels_per_chunk(const GemmShape& s) { return kChunkElements / (slab_depth(s) * panel_width()); }

template <class T>
HWY_INLINE void prefetch_row(const T* row, Index count) {
  for (Index at = 0; at < count; at += kLineBytes / sizeof(T)) hwy::Prefetch(row + at);
}

// Columns [first, last) of a slab of B, as fp32 panels with k slowest, and zeros past the last.
template <class T>
void pack_panels(const GemmShape& s, const T* b, const Slab slab, Index first, Index last, float* panels) {
  const Index width = panel_width();
  const Index cols = last - first;
  if (cols % width != 0) std::fill_n(panels + cols / width * width * slab.depth, slab.depth * width, 0.0F);
  if (!s.b_is_nk()) {
    for (Index k = 0; k < slab.depth; ++k) {
      const T* row = b + (slab.begin + k) * s.n + first;
      if (k + 2 < slab.depth) prefetch_row(row + 2 * s.n, cols);
      for (Index col = 0; col < cols; col += width) {
        widen_row(row + col, std::min(width, cols - col), panels + col * slab.depth + k * width);
      }
    }
    return;
  }
  for (Index col = 0; col < cols; ++col) {
    const T* from = b + (first + col) * s.k + slab.begin;
    if (col + 2 < cols) prefetch_row(from + 2 * s.k, slab.depth);
    HWY_ALIGN float values[kMaxDepth];
    widen_row(from, slab.depth, values);
    float* to = panels + col / width * width * slab.depth + col % width;
#pragma GCC unroll 8
    for (Index k = 0; k < slab.depth; ++k) to[k * width] = values[k];
  }
}

// Where kRows rows of a panel's width go.
template <class T>
struct Tile {
  float* sums;  // of the earlier slabs
  T* c;
  Index stride;
  Index rows;
  Index cols;

  HWY_INLINE void add(const Slab& slab, Index row, Vec left, Vec right) const {
    if (row >= rows) return;
    if (!slab.is_first) {
      left = hn::Add(left, widen(sums + row * panel_width()));
      right = hn::Add(right, widen(sums + row * panel_width() + lanes()));
    }
    if (!slab.is_last) return store_two<false>(sums + row * panel_width(), left, right);
    if (cols == panel_width()) return store_two<false>(c + row * stride, left, right);
    T whole[2 * kMaxLanes];
    store_two<false>(whole, left, right);
    std::memcpy(c + row * stride, whole, cols * sizeof(T));
  }
};

template <class T>
HWY_NOINLINE void multiply(const Slab slab, const float* a, const float* panel, const Tile<T>& tile) {
  Vec l0 = splat(0), l1 = l0, l2 = l0, l3 = l0, l4 = l0, l5 = l0;  // NOLINT(readability-isolate-declaration)
  Vec r0 = l0, r1 = l0, r2 = l0, r3 = l0, r4 = l0, r5 = l0;        // NOLINT(readability-isolate-declaration)
  // The lines of these sums and of the next outputs arrive meanwhile.
  if (!slab.is_first || !slab.is_last) prefetch_row(tile.sums, kRows * panel_width());
  if (slab.is_last) {
    for (Index row = 0; row < kRows; ++row) hwy::Prefetch(tile.c + row * tile.stride + 2 * panel_width());
  }
#pragma GCC unroll 4
  for (const float* end = a + slab.depth; a < end; ++a, panel += panel_width()) {
    const Vec left = widen(panel);
    const Vec right = widen(panel + lanes());
    const auto add = [&](Index row, Vec& left_sum, Vec& right_sum) HWY_ATTR {
      const Vec factor = splat(a[row * kRowSpacing]);
      left_sum = hn::MulAdd(factor, left, left_sum);
      right_sum = hn::MulAdd(factor, right, right_sum);
    };
    add(0, l0, r0);
    add(1, l1, r1);
    add(2, l2, r2);
    add(3, l3, r3);
    add(4, l4, r4);
    add(5, l5, r5);
  }
  tile.add(slab, 0, l0, r0);
  tile.add(slab, 1, l1, r1);
  tile.add(slab, 2, l2, r2);
  tile.add(slab, 3, l3, r3);
  tile.add(slab, 4, l4, r4);
  tile.add(slab, 5, l5, r5);
}

// `rows` rows of `cols` outputs, from one slab.
template <class T>
void multiply_slab(const GemmShape& s, const Slab slab, const T* a, const float* panels, T* c, Index rows, Index cols,
                   float* sums) {
  const Index width = panel_width();
  const Index sums_per_tile = slab.is_first && slab.is_last ? 0 : kRows * width;
  HWY_ALIGN float block[kRows * kRowSpacing];
  const auto row_of_a = [&](Index row) { return a + std::min(row, rows - 1) * s.k + slab.begin; };
  for (Index row = 0; row < rows; row += kRows) {
    for (Index i = 0; i < kRows; ++i) widen_row(row_of_a(row + i), slab.depth, block + i * kRowSpacing);
    for (Index col = 0; col < cols; col += width, sums += sums_per_tile) {
      // Each of the first panels asks for one of the next rows.
      if (col < kRows * width) prefetch_row(row_of_a(row + kRows + col / width), slab.depth);
      multiply<T>(slab, block, panels + col * slab.depth,
                  {sums, c + row * s.n + col, s.n, rows - row, std::min(width, cols - col)});
    }
  }
}

// Columns [first, last) of one product.
template <class T>
void multiply_chunk(const GemmShape& s, const T* a, const T* b, T* c, Index first, Index last, float* sums) {
  alignas(kLineBytes) float panels[kChunkElements];
  const Index depth = slab_depth(s);
  const Index at_once = depth == s.k ? s.m : kRowsAtOnce;
  for (Index row = 0; row < s.m; row += at_once) {
    for (Index k = 0; k < s.k; k += depth) {
      const Slab slab{k, std::min(depth, s.k - k), k == 0, k + depth >= s.k};
      pack_panels(s, b, slab, first, last, panels);
      multiply_slab(s, slab, a + row * s.k, panels, c + row * s.n + first, std::min(at_once, s.m - row), last - first,
                    sums);
    }
  }
}

Index sums_per_thread(const GemmShape& s) {
  if (s.k <= kMaxDepth) return 0;
  return std::min(round_up(s.m, kRows), kRowsAtOnce) * panels_per_chunk(s) * panel_width();
}

// Threads share out the panels of all products.
void multiply_all(const GemmShape& s, const GemmOperands& operands, float* sums) {
  const Index width = panel_width();
  const Index per_product = ceil_div(s.n, width);
  const Index panels = s.batch * per_product;
  const Index grain = ceil_div(16 * kElementsPerThread, s.m * s.k * width);
  const Index workers = std::clamp<Index>(panels / grain, 1, thread_count());
  visit_cpu_type(s.dtype, [&](auto element) HWY_ATTR {
    using T = decltype(element);
    parallel_for(workers, 1, [&](Index worker, Index next) HWY_ATTR {
      const Index end = panels * next / workers;
      for (Index at = panels * worker / workers; at < end;) {
        const Index batch = at / per_product;
        const Index first = at % per_product;
        const Index rest = std::min(end - at, per_product - first);
        const Index count = ceil_div(rest, ceil_div(rest, panels_per_chunk(s)));
        multiply_chunk(s, static_cast<const T*>(operands.a) + batch * s.m * s.k,
                       static_cast<const T*>(operands.b) + batch * s.k * s.n,
                       static_cast<T*>(operands.c) + batch * s.m * s.n, first * width,
                       std::min(s.n, (first + count) * width), sums + worker * sums_per_thread(s));
        at += count;
      }
    });
  });
}

bool suits(const GemmShape& s) {
  return lanes() >= 8 && !s.a_is_km() && s.epilogue == Epilogue::none &&
         s.batch * s.n >= panel_width() * thread_count();
}

bool beats_sgemm(const GemmShape& s) {
  constexpr Index kFewRows = 48;  // that pay for packing B
  if (s.k <= 128) return s.m >= kFewRows;
  // Longer sums were only measured with eight lanes. Each chunk of B reads all of A, so chunks must be wide, and A must
  // stay in the cache.
  if (lanes() != 8 || s.batch * s.n / thread_count() < 128 || s.m * s.k > 2 * kMiB) return false;
  // With few rows sgemm leaves B unpacked, and runs at half speed if all its rows fall into the same cache sets.
  const bool rows_collide = !s.b_is_nk() && s.n % kKiB == 0;
  return s.m >= (rows_collide ? kFewRows : 256);
}

}  // namespace layerbench::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace layerbench::kernels {

HWY_EXPORT(multiply_all);
HWY_EXPORT(suits);
HWY_EXPORT(beats_sgemm);
HWY_EXPORT(sums_per_thread);

bool suits_panels(const GemmShape& shape) { return HWY_DYNAMIC_DISPATCH(suits)(shape); }
bool panels_beat_sgemm(const GemmShape& shape) { return HWY_DYNAMIC_DISPATCH(beats_sgemm)(shape); }

GemmAlgorithm panel_gemm(const GemmShape& shape) {
  const auto enqueue = [shape](Stream& /*stream*/, const GemmOperands& operands) {
    thread_local std::vector<float> sums;  // one for all shapes, since a replay plans many
    sums.resize(std::max(std::ssize(sums), thread_count() * HWY_DYNAMIC_DISPATCH(sums_per_thread)(shape)));
    HWY_DYNAMIC_DISPATCH(multiply_all)(shape, operands, sums.data());
  };
  return {shape.dtype == DType::fp32 ? "own panels" : "own panels, converted to fp32", enqueue};
}

}  // namespace layerbench::kernels
#endif
