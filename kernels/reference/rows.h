#pragma once

#include <cmath>
#include <cstdint>

#include "common/base/dtype.h"
#include "common/harness/expected.h"

// Plain double-precision versions of the row operators, sharing no arithmetic with the kernels. Each also says how
// far a correct fp32 computation may be off; docs/method.md derives the bounds.
namespace layerbench::reference {

// The largest relative error of one fp32 operation.
inline constexpr double kRoundoff = 0x1p-24;

// The error of an fp32 sum, as a share of the sum of its terms' magnitudes. Roundings add up like a random walk whose
// standard deviation is under 0.6 sqrt(count) roundoffs.
inline double sum_error(Index count) { return 4 * std::sqrt(static_cast<double>(count)) * kRoundoff; }

// Columns from `visible` on are masked.
RowExpectation softmax(const RowValues& x, Index visible, double scale);

// LayerNorm with `beta`, RMSNorm without.
RowExpectation norm(const RowValues& x, const RowValues& gamma, const RowValues& beta, Index cols, double epsilon);

// What happens to a head, in this order. Each may be none.
struct HeadSteps {
  RowValues bias;
  RowValues gamma;  // of an RMS norm
  double epsilon;
  RowValues angles;  // cosines, then sines
};
RowExpectation rotary(const RowValues& x, Index size, const HeadSteps& steps);

// Element `col` of a head whose first half is turned against its second.
Expected rotated(const RowExpectation& x, const RowValues& angles, Index size, Index col);

// `fast_tanh` allows for the GPU's 11-bit approximation.
Expected gelu(const Expected& x, bool fast_tanh);
Expected swiglu(const Expected& gate, const Expected& up);

// The sum of two values, as rounded in fp32.
Expected add(const Expected& left, const Expected& right);

// A value as it may be once stored in `dtype`.
Expected stored(const Expected& x, DType dtype);

struct DropoutMask {
  double p;
  std::uint64_t seed;

  // `index` runs over the whole matrix.
  bool keeps(Index index) const;
  Expected apply(Index index, const Expected& x) const { return keeps(index) ? kept(x) : Expected{0}; }
  Expected kept(const Expected& x) const;
};

}  // namespace layerbench::reference
