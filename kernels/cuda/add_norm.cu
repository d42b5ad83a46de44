#include "kernels/add_norm.h"

#include "kernels/cuda/divisor.cuh"
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/rows.cuh"

namespace layerbench::kernels {
namespace {

constexpr int kAddNormPacks = 4;  // of each of a thread's two inputs

template <class T, int Width>
__device__ __forceinline__ Pack<T, Width> added(const TwoPacks<T, Width>& terms, const void* bias, Index col) {
  Floats<Width> sum = widen(terms.first);
  if (bias != nullptr) add_to(sum, load_pack<Width>(static_cast<const T*>(bias) + col));
  add_to(sum, terms.second);
  return narrow<T>(sum);
}

template <class T, int Width>
__device__ __forceinline__ TwoPacks<T, Width> terms_at(const AddNorm& op, Index index) {
  return {load_pack<Width>(static_cast<const T*>(op.x) + index),
          load_pack<Width>(static_cast<const T*>(op.residual) + index)};
}

template <class T, int Width>
struct AddElements {
  static constexpr int kWidth = Width;
  AddNorm op;
  Divisor cols;

  __device__ TwoPacks<T, Width> load(Index index) const { return terms_at<T, Width>(op, index); }

  __device__ void finish(Index index, const TwoPacks<T, Width>& terms) const {
    store_pack(static_cast<T*>(op.sum) + index, added(terms, op.bias, cols.remainder(index)));
  }
};

// The sum stays in registers, so the norm reads nothing but its weights.
template <class T, bool Centred>
__global__ void __launch_bounds__(kMaxRowThreads) add_norm_kernel(AddNorm op) {
  constexpr int kWidth = kPackWidth<T>;
  const bool exists = this_row() < op.rows;
  const Index start = exists ? this_row() * op.cols : 0;
  const int cols = exists ? static_cast<int>(op.cols) : 0;
  const auto column = [](int pack) { return static_cast<int>(threadIdx.x + pack * blockDim.x) * kWidth; };
  const auto for_each_pack = [&](auto visit) {
#pragma unroll
    for (int pack = 0; pack < kAddNormPacks; ++pack) {
      if (column(pack) < cols) visit(pack, column(pack));
    }
  };

  TwoPacks<T, kWidth> terms[kAddNormPacks]{};
  for_each_pack([&](int pack, int col) { terms[pack] = terms_at<T, kWidth>(op, start + col); });
  Pack<T, kWidth> sums[kAddNormPacks]{};
  for_each_pack([&](int pack, int col) {
    sums[pack] = added(terms[pack], op.bias, col);
    store_pack(static_cast<T*>(op.sum) + start + col, sums[pack]);
  });

  const auto mean_of = [&](auto term) {
    float total = 0;
    for_each_pack([&](int pack, int /*col*/) {
      const Floats<kWidth> x = widen(sums[pack]);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) total += term(x[i]);
    });
    return __fdividef(row_sum(total), static_cast<float>(op.cols));
  };
  const float mean = Centred ? mean_of([](float x) { return x; }) : 0;
  const float scale = rsqrtf(mean_of([=](float x) { return (x - mean) * (x - mean); }) + op.epsilon);

  for_each_pack([&](int pack, int col) {
    Floats<kWidth> y = widen(sums[pack]);
    const Floats<kWidth> gamma = widen(load_pack<kWidth>(static_cast<const T*>(op.gamma) + col));
#pragma unroll
    for (int i = 0; i < kWidth; ++i) y[i] = (y[i] - mean) * scale * gamma[i];
    if constexpr (Centred) add_to(y, load_pack<kWidth>(static_cast<const T*>(op.beta) + col));
    store(static_cast<T*>(op.y) + start + col, y);
  });
}

}  // namespace

void AddNorm::on_cuda(Stream& stream) const {
  const Index packs = cols * size_of(dtype) / kPackBytes;
  if (gamma != nullptr && packs <= Index{kMaxRowThreads} * kAddNormPacks &&
      rows_are_aligned(cols * size_of(dtype), {x, bias, residual, gamma, beta, sum, y})) {
    const dim3 block = block_for_rows(stream.device().info(), rows, packs, kAddNormPacks);
    return visit_cuda_type(dtype, [&](auto element) {
      using T = decltype(element);
      launch(native(stream), ceil_div(rows, block.y), block,
             beta != nullptr ? &add_norm_kernel<T, true> : &add_norm_kernel<T, false>, *this);
    });
  }
  // Rows that are ragged, or wider than any model's, take two kernels.
  visit_access(dtype, cols, {x, bias, residual, sum}, [&](auto element, auto width) {
    launch_elementwise(stream, AddElements<decltype(element), decltype(width)::value>{*this, Divisor(cols)},
                       rows * cols);
  });
  if (gamma != nullptr) Norm{sum, gamma, beta, y, rows, cols, dtype, epsilon}.on_cuda(stream);
}

}  // namespace layerbench::kernels
