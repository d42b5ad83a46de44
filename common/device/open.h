#pragma once

#include <memory>
#include <string>

#include "common/device/device.h"

namespace layerbench {

// The GPUs that this build can use.
GpuCount count_gpus();

// Whether the machine has an NVIDIA GPU, whatever the state of its driver.
bool has_nvidia_hardware(const std::string& root = "");

// What `--backend=auto` means. Throws if there is a GPU that can't be used: CPU times must not stand in for its own.
Backend automatic_backend(const GpuCount& gpus, bool nvidia_hardware);

// The rank's device: GPUs go to the ranks of a node in turn.
std::unique_ptr<Device> open_device(Backend backend, int local_rank, int threads);

}  // namespace layerbench
