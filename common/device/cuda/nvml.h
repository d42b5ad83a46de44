#pragma once

#include <optional>
#include <string>

#include "common/device/device.h"

namespace layerbench {

// One GPU as the driver's management library sees it. The library is loaded at run time, so that the program starts
// without a driver; where it is missing, every answer is empty.
class Nvml {
 public:
  // By bus id, because NVML's own numbering ignores CUDA_VISIBLE_DEVICES.
  explicit Nvml(const std::string& pci_bus_id);
  ~Nvml();
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;

  std::optional<Clock> clock() const;
  std::optional<std::string> driver_version() const;

 private:
  template <class... Arguments>
  bool call(const char* function, Arguments... arguments) const;

  void* library_;
  bool started_ = false;
  void* gpu_ = nullptr;
};

}  // namespace layerbench
