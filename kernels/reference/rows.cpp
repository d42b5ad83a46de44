#include "kernels/reference/rows.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/reference/philox.h"

namespace layerbench::reference {
namespace {

// The steepest slopes of GeLU and of x * sigmoid(x).
constexpr double kGeluSlope = 1.13;
constexpr double kSiluSlope = 1.1;

double weight_of(const Expected& x) { return std::max(std::abs(x.value), x.terms); }

}  // namespace

RowExpectation softmax(const RowValues& x, Index visible, double scale) {
  double greatest = x(0) * scale;
  double largest_magnitude = 0;
  for (Index col = 0; col < visible; ++col) {
    const double logit = x(col) * scale;
    greatest = std::max(greatest, logit);
    largest_magnitude = std::max(largest_magnitude, std::abs(logit));
  }
  double total = 0;
  for (Index col = 0; col < visible; ++col) total += std::exp(x(col) * scale - greatest);

  // An absolute error in the exponent is a relative one in a weight, and weights stand above and below the line.
  const double relative = 2 * (8 + 8 * largest_magnitude) * kRoundoff + sum_error(visible);
  return [=](Index col) -> Expected {
    const double value = col < visible ? std::exp(x(col) * scale - greatest) / total : 0;
    return {value, relative * value, (1 + 2 * largest_magnitude) * value};
  };
}

RowExpectation norm(const RowValues& x, const RowValues& gamma, const RowValues& beta, Index cols, double epsilon) {
  const auto count = static_cast<double>(cols);
  double mean = 0;
  double mean_error = 0;
  for (Index col = 0; beta && col < cols; ++col) {
    const double share = x(col) / count;
    mean += share;
    mean_error += std::abs(share) * (sum_error(cols) + 4 * kRoundoff);
  }
  double variance = epsilon;
  for (Index col = 0; col < cols; ++col) variance += std::pow(x(col) - mean, 2) / count;

  const double relative = sum_error(cols) / 2 + 12 * kRoundoff + mean_error * mean_error / variance;
  return [=](Index col) {
    const double factor = gamma(col) / std::sqrt(variance);
    const double value = (x(col) - mean) * factor;
    const Expected scaled{value, relative * std::abs(value) + mean_error * std::abs(factor),
                          std::abs(value) + std::abs(mean * factor)};
    return beta ? add(scaled, {beta(col)}) : scaled;
  };
}

RowExpectation rotary(const RowValues& x, Index size, const HeadSteps& steps) {
  const RowValues biased = [=](Index col) { return x(col) + (steps.bias ? steps.bias(col) : 0); };
  const RowExpectation normed = steps.gamma ? norm(biased, steps.gamma, nullptr, size, steps.epsilon) : nullptr;
  RowExpectation unturned = [=](Index col) {
    Expected y = normed ? normed(col) : Expected{biased(col)};
    // The sum with the bias is rounded, and in a norm stands above and below the line.
    if (steps.bias) y.error += (normed ? 2 : 1) * kRoundoff * std::abs(y.value);
    return y;
  };
  if (!steps.angles) return unturned;
  return [=](Index col) { return rotated(unturned, steps.angles, size, col); };
}

Expected rotated(const RowExpectation& x, const RowValues& angles, Index size, Index col) {
  const auto times = [](const Expected& value, double factor) {
    return stored({value.value * factor, value.error * std::abs(factor)}, DType::fp32);
  };
  const Index half = size / 2;
  const double sine = angles(half + col % half);
  return add(times(x(col), angles(col % half)), times(x((col + half) % size), col < half ? -sine : sine));
}

Expected gelu(const Expected& x, bool fast_tanh) {
  const double inner = std::sqrt(2 / std::numbers::pi) * (x.value + 0.044715 * x.value * x.value * x.value);
  // 1 + tanh cancels for negative x, so the error scales with x and not with the result.
  const double tanh_error = 16 * kRoundoff + (fast_tanh ? 0x1p-11 : 0);
  return {x.value / 2 * (1 + std::tanh(inner)), kGeluSlope * x.error + std::abs(x.value) / 2 * tanh_error,
          kGeluSlope * weight_of(x)};
}

Expected swiglu(const Expected& gate, const Expected& up) {
  const double silu = gate.value / (1 + std::exp(-gate.value));
  const double own_error = (16 + 4 * std::abs(gate.value)) * kRoundoff * std::abs(silu * up.value);
  return {silu * up.value,
          own_error + kSiluSlope * gate.error * (std::abs(up.value) + up.error) + std::abs(silu) * up.error};
}

Expected add(const Expected& left, const Expected& right) {
  return stored({left.value + right.value, left.error + right.error, weight_of(left) + weight_of(right)}, DType::fp32);
}

Expected stored(const Expected& x, DType dtype) {
  return {x.value, x.error + rounding_error(dtype, std::abs(x.value) + x.error), x.terms};
}

bool DropoutMask::keeps(Index index) const {
  const auto counter = static_cast<std::uint64_t>(index / 8);
  const auto word = [](std::uint64_t value, int which) { return static_cast<std::uint32_t>(value >> 32 * which); };
  const auto random = philox({word(counter, 0), word(counter, 1), 0, 0}, {word(seed, 0), word(seed, 1)});
  const std::uint32_t draw = random.at(index % 8 / 2) >> 16 * (index % 2) & 0xffff;
  return draw >= std::round(p * 65536);
}

Expected DropoutMask::kept(const Expected& x) const {
  return {x.value / (1 - p), (x.error + 3 * kRoundoff * std::abs(x.value)) / (1 - p), x.terms / (1 - p)};
}

}  // namespace layerbench::reference
