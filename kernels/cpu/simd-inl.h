// Vectors of fp32 over arrays of any element type and length. Highway compiles this once per instruction set, so the
// guard toggles.
#if defined(LAYERBENCH_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAYERBENCH_SIMD_INL_H
#undef LAYERBENCH_SIMD_INL_H
#else
#define LAYERBENCH_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "kernels/cpu/common.h"

HWY_BEFORE_NAMESPACE();
namespace layerbench::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Capped, so that buffers of one vector stay small where vectors are scalable.
inline constexpr Index kMaxLanes = 16;
using D = hn::CappedTag<float, kMaxLanes>;
using Vec = hn::Vec<D>;
template <class T>
using DOf = hn::Rebind<T, D>;
using Ints = hn::Vec<DOf<std::int32_t>>;

HWY_INLINE Index lanes() { return static_cast<Index>(hn::Lanes(D{})); }
HWY_INLINE Vec splat(float value) { return hn::Set(D{}, value); }
HWY_INLINE Ints splat_int(std::int32_t value) { return hn::Set(DOf<std::int32_t>{}, value); }
HWY_INLINE Ints bits_of(Vec floats) { return hn::BitCast(DOf<std::int32_t>{}, floats); }

HWY_INLINE Vec widen(const float* from) { return hn::LoadU(D{}, from); }
HWY_INLINE Vec widen(const hwy::float16_t* from) { return hn::PromoteTo(D{}, hn::LoadU(DOf<hwy::float16_t>{}, from)); }
HWY_INLINE Ints widen(const std::uint16_t* from) {
  return hn::PromoteTo(DOf<std::int32_t>{}, hn::LoadU(DOf<std::uint16_t>{}, from));
}
HWY_INLINE Vec widen(const hwy::bfloat16_t* from) {
  return hn::BitCast(D{}, hn::ShiftLeft<16>(widen(reinterpret_cast<const std::uint16_t*>(from))));
}

// Values that are a few roundoffs off anyway have no true ties, and can spare the three operations for them.
enum class Ties { to_even, away };

// In the high half of each lane.
template <Ties Rule = Ties::to_even>
HWY_INLINE Ints rounded_to_bf16(Vec floats) {
  const Ints bits = bits_of(floats);
  if constexpr (Rule == Ties::away) return hn::Add(bits, splat_int(0x8000));
  return hn::Add(hn::Add(bits, splat_int(0x7fff)), hn::And(hn::ShiftRight<16>(bits), splat_int(1)));
}

// Each gives the bits to store, rounded to nearest even. Highway's own conversions truncate on some targets.
HWY_INLINE Vec narrow(const float* /*to*/, Vec floats) { return floats; }
HWY_INLINE auto narrow(const std::uint8_t* /*to*/, Ints small) { return hn::DemoteTo(DOf<std::uint8_t>{}, small); }
HWY_INLINE auto narrow(const hwy::bfloat16_t* /*to*/, Vec floats) {
  return hn::DemoteTo(DOf<std::int16_t>{}, hn::ShiftRight<16>(rounded_to_bf16(floats)));
}
HWY_INLINE auto narrow(const hwy::float16_t* /*to*/, Vec floats) {
#if !HWY_ARCH_X86 || HWY_TARGET > HWY_AVX2
  // Adding a number whose spacing is that of the result rounds to it.
  const Vec power = hn::BitCast(D{}, hn::And(bits_of(floats), splat_int(0x7f800000)));
  const Vec magic = hn::Mul(hn::Max(power, splat(0x1p-14F)), splat(0x1.8p13F));
  floats = hn::Sub(hn::Add(floats, magic), magic);
#endif
  return hn::BitCast(DOf<std::int16_t>{}, hn::DemoteTo(DOf<hwy::float16_t>{}, floats));
}

// Where a loop's body is in its arrays: at a whole vector, or at a shorter piece that goes through a buffer.
template <bool Streaming>
struct Whole {
  Index at;

  template <class T>
  HWY_INLINE auto load(const T* array) const {
    return widen(array + at);
  }

  template <class T, class Values>
  HWY_INLINE void store(T* array, Values values) const {
    const auto bits = narrow(array, values);
    const hn::DFromV<std::remove_const_t<decltype(bits)>> tag;
    auto* to = reinterpret_cast<hn::TFromD<decltype(tag)>*>(array + at);
    // Narrower vectors can't be streamed.
    if constexpr (Streaming && sizeof(T) * hn::MaxLanes(D{}) >= 16) {
      hn::Stream(bits, tag, to);
    } else {
      hn::StoreU(bits, tag, to);
    }
  }

  HWY_INLINE Vec pad(Vec values, float /*padding*/) const { return values; }
};

struct Piece {
  Index at;
  Index count;

  template <class T>
  HWY_INLINE auto load(const T* array) const {
    T buffer[kMaxLanes]{};
    std::memcpy(buffer, array + at, count * sizeof(T));
    return widen(buffer);
  }

  template <class T, class Values>
  HWY_INLINE void store(T* array, Values values) const {
    T buffer[kMaxLanes];
    Whole<false>{0}.store(buffer, values);
    std::memcpy(array + at, buffer, count * sizeof(T));
  }

  // Replaces the lanes past the end.
  HWY_INLINE Vec pad(Vec values, float padding) const {
    return hn::IfThenElse(hn::FirstN(D{}, count), values, splat(padding));
  }
};

}  // namespace layerbench::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
