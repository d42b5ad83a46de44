#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "common/base/narrow_float.h"
#include "kernels/element_type.h"

// Moving elements between global memory and fp32 registers, up to 16 bytes at a time.
namespace layerbench::kernels {

inline constexpr int kWarp = 32;
inline constexpr int kPackBytes = 16;

template <class T>
inline constexpr int kPackWidth = kPackBytes / sizeof(T);

// Elements as they lie in memory. Loading or storing them is one access.
template <class T, int Width>
struct alignas(sizeof(T) * Width) Pack {
  static constexpr int kBytes = sizeof(T) * Width;
  using Word =
      std::conditional_t<kBytes >= 4, std::uint32_t, std::conditional_t<kBytes == 2, std::uint16_t, std::uint8_t>>;

  Word words[kBytes / sizeof(Word)];
};

template <class T, int Width>
struct TwoPacks {
  Pack<T, Width> first;
  Pack<T, Width> second;
};

template <int Width>
struct Floats {
  float values[Width];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
};

template <int Width, class T>
__device__ __forceinline__ Pack<T, Width> load_pack(const T* from) {
  return *reinterpret_cast<const Pack<T, Width>*>(from);
}

template <class T, int Width>
__device__ __forceinline__ void store_pack(T* to, const Pack<T, Width>& pack) {
  if constexpr (sizeof pack == kPackBytes) {
    // As one number, because nvcc may split a struct, even a uint4, into four stores.
    *reinterpret_cast<__uint128_t*>(to) = bits_as<__uint128_t>(pack);
  } else {
    *reinterpret_cast<Pack<T, Width>*>(to) = pack;
  }
}

template <class T, int Width>
__device__ __forceinline__ Floats<Width> widen(const Pack<T, Width>& pack) {
  Floats<Width> floats;
#pragma unroll
  for (int i = 0; i < Width; ++i) {
    if constexpr (sizeof(T) == 4 || Width == 1) {
      floats[i] = static_cast<float>(bits_as<T>(pack.words[i]));
    } else if constexpr (std::is_same_v<T, __half>) {
      const auto pair = bits_as<__half2>(pack.words[i / 2]);
      floats[i] = i % 2 == 0 ? __low2float(pair) : __high2float(pair);
    } else {
      floats[i] = bits_as<float>(i % 2 == 0 ? pack.words[i / 2] << 16 : pack.words[i / 2] & 0xffff0000);
    }
  }
  return floats;
}

// For elements that need not be aligned, and are in the cache.
template <int Width, class T>
__device__ __forceinline__ Floats<Width> gather(const T* from) {
  Floats<Width> floats;
#pragma unroll
  for (int i = 0; i < Width; ++i) floats[i] = widen(load_pack<1>(from + i))[0];
  return floats;
}

// Rounds to nearest even.
template <class T, int Width>
__device__ __forceinline__ Pack<T, Width> narrow(const Floats<Width>& floats) {
  using Word = typename Pack<T, Width>::Word;
  Pack<T, Width> pack;
#pragma unroll
  for (int i = 0; i < static_cast<int>(sizeof pack / sizeof(Word)); ++i) {
    if constexpr (sizeof(T) == 4 || Width == 1) {
      pack.words[i] = bits_as<Word>(static_cast<T>(floats[i]));
    } else if constexpr (std::is_same_v<T, __half>) {
      pack.words[i] = bits_as<Word>(__floats2half2_rn(floats[2 * i], floats[2 * i + 1]));
    } else {
      pack.words[i] = bits_as<Word>(__floats2bfloat162_rn(floats[2 * i], floats[2 * i + 1]));
    }
  }
  return pack;
}

template <class T, int Width>
__device__ __forceinline__ void store(T* to, const Floats<Width>& floats) {
  store_pack(to, narrow<T>(floats));
}

template <class T, int Width>
__device__ __forceinline__ void add_to(Floats<Width>& sums, const Pack<T, Width>& pack) {
  const Floats<Width> terms = widen(pack);
#pragma unroll
  for (int i = 0; i < Width; ++i) sums[i] += terms[i];
}

// The hardware's approximation is finer than a 16-bit result, and several times cheaper.
template <class T>
__device__ __forceinline__ float exp_for(float x) {
  if constexpr (sizeof(T) == 2) return __expf(x);
  return expf(x);
}

// Whether every row of every matrix starts on a 16-byte boundary. Null pointers pass.
inline bool rows_are_aligned(Index row_bytes, std::initializer_list<const void*> matrices) {
  const auto is_aligned = [](const void* start) { return reinterpret_cast<std::uintptr_t>(start) % kPackBytes == 0; };
  return row_bytes % kPackBytes == 0 && std::all_of(matrices.begin(), matrices.end(), is_aligned);
}

template <class Visit>
void visit_cuda_type(DType dtype, Visit visit) {
  visit_element_type<__half, __nv_bfloat16>(dtype, visit);
}

}  // namespace layerbench::kernels
