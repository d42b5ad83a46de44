#pragma once

#include "kernels/norm.h"

namespace layerbench::kernels {

// sum = x + bias + residual, and with `gamma` also y = the Norm of that sum as it is stored.
struct AddNorm {
  const void* x;
  const void* bias;  // may be null
  const void* residual;
  const void* gamma;
  const void* beta;
  void* sum;
  void* y;
  Index rows;
  Index cols;
  DType dtype;
  float epsilon;

  void on_cpu(Stream& stream) const;
  void on_cuda(Stream& stream) const;
};

}  // namespace layerbench::kernels
