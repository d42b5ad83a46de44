// A descriptor of cuDNN's backend API: all that the frontend tells the library is in these.
#pragma once

#include <cudnn.h>

#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "tests/emulator/support.h"

namespace emulator {

struct Descriptor {
  using Name = cudnnBackendAttributeName_t;

  struct Attribute {
    cudnnBackendAttributeType_t type;
    std::int64_t count = 0;
    std::vector<char> bytes;
    std::vector<std::shared_ptr<const Descriptor>> descriptors;  // As they were when set.
  };

  cudnnBackendDescriptorType_t type;
  std::map<Name, Attribute> attributes;
  bool finalized = false;

  bool has(Name name) const { return attributes.contains(name); }

  const Attribute& at(Name name) const {
    if (!has(name)) fatal("a cuDNN descriptor lacks attribute " + std::to_string(name));
    return attributes.at(name);
  }

  template <typename T>
  std::vector<T> values(Name name) const {
    const Attribute& attribute = at(name);
    std::vector<T> result(attribute.count);
    insist(attribute.bytes.size() == result.size() * sizeof(T), "a cuDNN attribute has the wrong type");
    std::memcpy(static_cast<void*>(result.data()), attribute.bytes.data(), attribute.bytes.size());
    return result;
  }

  template <typename T>
  T value(Name name) const {
    return values<T>(name).at(0);
  }

  bool flag(Name name) const { return has(name) && value<char>(name) != 0; }
  const Descriptor& child(Name name) const { return *at(name).descriptors.at(0); }
};

// A test's way to spoil a graph: this sees every descriptor as it is finalized.
inline std::function<void(Descriptor&)> tamper_with_descriptor;

}  // namespace emulator
