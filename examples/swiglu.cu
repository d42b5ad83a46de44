// nvcc -O3 -shared -Xcompiler=-fPIC -arch=native swiglu.cu -o swiglu.so
// layerbench --plugin=./swiglu.so --case=SwiGlu/rows:8K/cols:4K,14K/dtype:bf16
#include <cuda_bf16.h>
#include <layerbench/plugin.h>

// A row of x is the gate, and then the values.
__global__ void swiglu_kernel(const __nv_bfloat16* x, __nv_bfloat16* y, int64_t cols) {
  const int64_t row = blockIdx.x;
  for (int64_t col = threadIdx.x; col < cols; col += blockDim.x) {
    const float gate = __bfloat162float(x[2 * row * cols + col]);
    const float up = __bfloat162float(x[(2 * row + 1) * cols + col]);
    y[row * cols + col] = __float2bfloat16(gate / (1 + __expf(-gate)) * up);
  }
}

static int swiglu(LayerbenchCall* call) {
  if (strcmp(layerbench_text(call, "dtype"), "bf16") != 0) return layerbench_decline(call, "only bf16");
  const auto* x = static_cast<const __nv_bfloat16*>(layerbench_tensor(call, "x")->data);
  auto* y = static_cast<__nv_bfloat16*>(layerbench_tensor(call, "y")->data);

  cudaLaunchConfig_t launch{};
  launch.gridDim = static_cast<unsigned>(layerbench_size(call, "rows"));
  launch.blockDim = 256;
  launch.stream = static_cast<cudaStream_t>(call->stream);
  const cudaError_t status = cudaLaunchKernelEx(&launch, swiglu_kernel, x, y, layerbench_size(call, "cols"));
  return status == cudaSuccess ? LAYERBENCH_OK : layerbench_fail(call, cudaGetErrorString(status));
}

LAYERBENCH_PLUGIN({"SwiGlu", "plain_cuda", kDLCUDA, swiglu})
