// cc -O3 -march=native -shared -fPIC rms_norm.c -o rms_norm.so -lm
// layerbench --plugin=./rms_norm.so --case=RmsNorm/rows:1K/cols:1K,4K --backend=cpu --threads=1
#include <layerbench/plugin.h>
#include <math.h>

static int rms_norm(LayerbenchCall* call) {
  if (strcmp(layerbench_text(call, "dtype"), "fp32") != 0) return layerbench_decline(call, "only fp32");
  const int64_t rows = layerbench_size(call, "rows");
  const int64_t cols = layerbench_size(call, "cols");
  const float* x = layerbench_tensor(call, "x")->data;
  const float* gamma = layerbench_tensor(call, "gamma")->data;
  float* y = layerbench_tensor(call, "y")->data;

  for (int64_t row = 0; row < rows; ++row, x += cols, y += cols) {
    float squares = 0;
    for (int64_t col = 0; col < cols; ++col) squares += x[col] * x[col];
    const float scale = 1 / sqrtf(squares / (float)cols + 1e-5F);
    for (int64_t col = 0; col < cols; ++col) y[col] = x[col] * scale * gamma[col];
  }
  return LAYERBENCH_OK;
}

LAYERBENCH_PLUGIN({.family = "RmsNorm", .name = "plain_c", .device = kDLCPU, .call = rms_norm})
