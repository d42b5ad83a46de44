// Copies on a stream of their own, which is right only if it waits for ours and ours for it.
#include <cuda_runtime_api.h>

#include "include/layerbench/plugin.h"

namespace {

void order(cudaStream_t first, cudaStream_t second) {
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  cudaEventRecord(event, first);
  cudaStreamWaitEvent(second, event, 0);
  cudaEventDestroy(event);
}

cudaStream_t side_stream() {
  static cudaStream_t stream = nullptr;
  if (stream == nullptr) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  return stream;
}

int copy_on(cudaStream_t stream, LayerbenchCall* call) {
  const DLTensor& x = *layerbench_tensor(call, "x");
  const auto bytes = static_cast<std::size_t>(x.shape[0] * x.shape[1] * x.dtype.bits / 8);
  const cudaError_t status =
      cudaMemcpyAsync(layerbench_tensor(call, "y")->data, x.data, bytes, cudaMemcpyDeviceToDevice, stream);
  return status == cudaSuccess ? LAYERBENCH_OK : layerbench_fail(call, cudaGetErrorString(status));
}

template <bool Waits, bool Joins>
int beside(LayerbenchCall* call) {
  auto* ours = static_cast<cudaStream_t>(call->stream);
  if (Waits) order(ours, side_stream());
  const int status = copy_on(side_stream(), call);
  if (Joins) order(side_stream(), ours);
  return status;
}

int on_ours(LayerbenchCall* call) { return copy_on(static_cast<cudaStream_t>(call->stream), call); }
int on_the_default(LayerbenchCall* call) { return copy_on(nullptr, call); }

int synchronises(LayerbenchCall* call) {
  const int status = on_ours(call);
  cudaStreamSynchronize(static_cast<cudaStream_t>(call->stream));
  return status;
}

// As after an illegal access, every later wait for the device fails.
int spoils_the_device(LayerbenchCall* call) {
  cudaStreamBeginCapture(static_cast<cudaStream_t>(call->stream), cudaStreamCaptureModeGlobal);
  return LAYERBENCH_OK;
}

}  // namespace

LAYERBENCH_PLUGIN({"Copy", "spoils_the_device", kDLCUDA, spoils_the_device},
                  {"Copy", "synchronises", kDLCUDA, synchronises}, {"Copy", "on_ours", kDLCUDA, on_ours},
                  {"Copy", "on_the_default", kDLCUDA, on_the_default},
                  {"Copy", "waits_and_joins", kDLCUDA, beside<true, true>},
                  {"Copy", "only_waits", kDLCUDA, beside<true, false>},
                  {"Copy", "only_joins", kDLCUDA, beside<false, true>},
                  {"Copy", "neither", kDLCUDA, beside<false, false>})
