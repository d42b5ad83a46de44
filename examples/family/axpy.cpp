#include <layerbench/family.h>

#include <cmath>

namespace {

using namespace layerbench::family;

void build(Case& c) {
  const std::int64_t count = c.size("count");
  const Matrix x = c.input("x", 1, count);
  const Matrix y = c.input("y", 1, count);
  const Matrix z = c.output("z", 1, count, [=](const Inputs& at, std::int64_t row, std::int64_t col) {
    const double product = 3 * at(x, row, col);
    return Expected{product + at(y, row, col), 0x1p-24 * std::abs(product)};  // the product may be rounded too
  });
  c.set_flops(2 * count);

  if (c.dtype() != "fp32") return;
  c.on_cpu([=](const Call& call) {
    const float* xs = call.data<float>(x);
    const float* ys = call.data<float>(y);
    float* zs = call.data<float>(z);
    for (std::int64_t i = 0; i < count; ++i) zs[i] = 3 * xs[i] + ys[i];
  });
}

const Registration axpy({"Axpy", "z = 3 x + y", {"count"}, "count:1K..4Mx16/dtype:fp32", build});

}  // namespace
