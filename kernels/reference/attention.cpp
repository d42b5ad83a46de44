#include "kernels/reference/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/reference/rows.h"

namespace layerbench::reference {
namespace {

// Each with an error that is independent of the others'.
std::vector<Expected> logits_of(const AttentionRow& row) {
  const Index size = std::ssize(row.query);
  // A GPU's tanh has 11 bits, which only kernels for 16-bit types can afford.
  const double tanh_error = row.dtype == DType::fp32 ? 0 : 0x1p-11;
  std::vector<Expected> logits(row.keys.size() / size);
  const float* key = row.keys.data();
  for (Expected& logit : logits) {
    const auto sum_of = [&](auto term) {
      return std::transform_reduce(row.query.begin(), row.query.end(), key, 0.0, std::plus{}, term);
    };
    const double dot = sum_of([](double q, double k) { return q * k; });
    const double magnitude = sum_of([](double q, double k) { return std::abs(q * k); });
    key += size;
    logit = {dot * row.scale, sum_error(size) * magnitude * row.scale};
    if (row.softcap == 0) continue;
    logit.value = row.softcap * std::tanh(logit.value / row.softcap);
    logit.error += 8 * kRoundoff * row.softcap + tanh_error * std::abs(logit.value);
  }
  return logits;
}

// Of weights w and a column v: the root sum of squares of w v, or of w (v - o) if that is more. The second is what
// counts where the same weights stand above and below the line.
class RootSumSquares {
 public:
  explicit RootSumSquares(std::size_t cols) : linear_(cols), squared_(cols) {}

  void add(double weight, const float* values) {
    const double square = weight * weight;
    constant_ += square;
    for (std::size_t col = 0; col < linear_.size(); ++col) {
      linear_[col] += square * values[col];
      squared_[col] += square * values[col] * values[col];
    }
  }

  double of(std::size_t col, double output) const {
    return std::sqrt(squared_[col] + std::max(0.0, output * (output * constant_ - 2 * linear_[col])));
  }

 private:
  double constant_ = 0;
  std::vector<double> linear_;
  std::vector<double> squared_;
};

}  // namespace

std::vector<Expected> attention(const AttentionRow& row) {
  const std::vector<Expected> logits = logits_of(row);
  const Index count = std::ssize(logits);
  const std::size_t cols = row.values.size() / count;

  double greatest = row.sink.value_or(logits.front().value);
  double largest_magnitude = std::abs(greatest);
  for (const Expected& logit : logits) {
    greatest = std::max(greatest, logit.value);
    largest_magnitude = std::max(largest_magnitude, std::abs(logit.value));
  }
  double total = row.sink ? std::exp(*row.sink - greatest) : 0;
  for (const Expected& logit : logits) total += std::exp(logit.value - greatest);

  // A weight has its logit's error and the exponential's, and is rounded while the greatest is still 1.
  const double exp_error = (8 + 8 * largest_magnitude) * kRoundoff;
  const double relative = exp_error + rounding_error(row.dtype, 1);
  const double underflow = rounding_error(row.dtype, 0) / total;
  std::vector<double> outputs(cols);
  RootSumSquares weights(cols);
  RootSumSquares weight_errors(cols);
  const float* values = row.values.data();
  for (const Expected& logit : logits) {
    const double weight = std::exp(logit.value - greatest) / total;
    for (std::size_t col = 0; col < cols; ++col) outputs[col] += weight * values[col];
    weights.add(weight, values);
    weight_errors.add(weight * (relative + logit.error) + underflow, values);
    values += cols;
  }

  // Tensor cores cut their sum off after every 16 keys, which errs to one side.
  const double summing =
      sum_error(count) + (row.dtype == DType::fp32 ? 0 : static_cast<double>(count) / 16 * 2 * kRoundoff);
  std::vector<Expected> expected;
  for (std::size_t col = 0; col < cols; ++col) {
    const double output = outputs[col];
    const double spread = 4 * weights.of(col, output);
    const double partial_sums = std::abs(output) + spread;
    expected.push_back(
        {output,
         4 * weight_errors.of(col, output) + summing * partial_sums + (sum_error(count) + exp_error) * std::abs(output),
         (1 + largest_magnitude) * spread});
  }
  return expected;
}

}  // namespace layerbench::reference
