#include "kernels/add_norm.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/add_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace layerbench::kernels::HWY_NAMESPACE {

// The norm's passes find the row's sum in the cache.
template <class T>
void add_norm_row(const AddNorm& op, Index row, bool streaming) {
  const Index cols = op.cols;
  const T* x = static_cast<const T*>(op.x) + row * cols;
  const T* bias = static_cast<const T*>(op.bias);
  const T* residual = static_cast<const T*>(op.residual) + row * cols;
  const T* gamma = static_cast<const T*>(op.gamma);
  const T* beta = static_cast<const T*>(op.beta);
  T* sum = static_cast<T*>(op.sum) + row * cols;
  write_values(sum, 0, cols, streaming && gamma == nullptr, [=](auto at) HWY_ATTR {
    return hn::Add(bias != nullptr ? hn::Add(at.load(x), at.load(bias)) : at.load(x), at.load(residual));
  });
  if (gamma == nullptr) return;

  const auto count = static_cast<double>(cols);
  const double total = beta != nullptr ? sum_over(cols, [=](auto at) HWY_ATTR { return at.load(sum); }) : 0;
  const Vec mean = splat(static_cast<float>(total / count));
  const auto centred = [=](auto at) HWY_ATTR { return hn::Sub(at.load(sum), mean); };
  const double squares = sum_over(cols, [=](auto at) HWY_ATTR { return hn::Mul(centred(at), centred(at)); });
  const Vec scale = splat(static_cast<float>(1 / std::sqrt(squares / count + op.epsilon)));
  write_values(static_cast<T*>(op.y) + row * cols, 0, cols, streaming, [=](auto at) HWY_ATTR {
    return hn::MulAdd(hn::Mul(centred(at), scale), at.load(gamma), beta != nullptr ? at.load(beta) : splat(0));
  });
}

void add_norm(const AddNorm& op, bool streaming) {
  visit_cpu_type(op.dtype, [&](auto element) HWY_ATTR {
    parallel_rows(op.rows, op.cols, [&](Index row) HWY_ATTR { add_norm_row<decltype(element)>(op, row, streaming); });
  });
}

}  // namespace layerbench::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace layerbench::kernels {

HWY_EXPORT(add_norm);

void AddNorm::on_cpu(Stream& /*stream*/) const {
  HWY_DYNAMIC_DISPATCH(add_norm)(*this, should_stream(rows * cols * size_of(dtype)));
}

}  // namespace layerbench::kernels
#endif
