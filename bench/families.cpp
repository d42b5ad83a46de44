#include "bench/families.h"

#include <fmt/core.h>

#include <algorithm>

#include "bench/replay/replay.h"
#include "kernels/enqueue.h"

namespace layerbench {
namespace {

// Large enough to reach the device's peak, and small enough to be set up, checked and timed in under a second.
std::string ceiling_case(const DeviceInfo& device, std::optional<DType> gemm_type) {
  const bool is_gpu = device.backend == Backend::cuda;
  if (!gemm_type) {
    const Index bytes = std::clamp(2 * device.cache_bytes, (is_gpu ? 512 : 64) * kMiB, kGiB);
    return fmt::format("Copy/rows:{}/cols:256K/dtype:fp32", bytes / kMiB);
  }
  const char* shape = is_gpu ? "m:8K/n:8K/k:4K" : device.processors > 8 ? "m:2K/n:4K/k:2K" : "m:1K/n:1K/k:1K";
  // In fp32 the CPU's candidates are level on these shapes, and a race would only delay the first row.
  const char* algo = !is_gpu && gemm_type == DType::fp32 ? "heuristic" : "tuned";
  return fmt::format("Gemm/{}/algo:{}/dtype:{}/cache:warm", shape, algo, name_of(*gemm_type));
}

}  // namespace

Program layerbench_program() {
  Families families{gemm_family(),       batched_gemm_family(), softmax_family(),
                    layer_norm_family(), rms_norm_family(),     bias_gelu_family(),
                    swiglu_family(),     dropout_family(),      bias_dropout_add_family(),
                    copy_family(),       spin_family(),         fused_all_reduce_family(),
                    layer_family(),      replay_family()};
  for (const Families& more : {collective_families(), overlap_families()}) {
    families.insert(families.end(), more.begin(), more.end());
  }
  return {.families = std::move(families),
          .suites = built_in_suites(),
          .ceiling_case = ceiling_case,
          .library_versions = kernels::library_versions,
          .subjects = {model_subject, replay::load_subject}};
}

}  // namespace layerbench
