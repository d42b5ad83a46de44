#include "common/harness/implementation.h"

#include <fmt/core.h>

#include "common/device/device.h"

namespace layerbench {
namespace {

// Older versions of dlpack.h lack the last two codes.
DLDataType dlpack_type(DType dtype) {
  constexpr std::uint8_t kBoolean = 6;
  constexpr std::uint8_t kFloat8E4m3fn = 10;
  switch (stored_as(dtype)) {
    case DType::fp32: return {kDLFloat, 32, 1};
    case DType::fp16: return {kDLFloat, 16, 1};
    case DType::bf16: return {kDLBfloat, 16, 1};
    case DType::int32: return {kDLInt, 32, 1};
    case DType::int64: return {kDLInt, 64, 1};
    case DType::boolean: return {kBoolean, 8, 1};
    case DType::fp8_e4m3: return {kFloat8E4m3fn, 8, 1};
    default: refuse_type("DLPack", dtype);
  }
}

}  // namespace

Binding::Binding(const LayerbenchImplementation& implementation, const Case& spec, const Workload& workload)
    : implementation_(implementation), name_(spec.name()) {
  for (const Key& key : spec.family().keys) {
    keys_.push_back(texts_.emplace_back(key.name).c_str());
    values_.push_back(texts_.emplace_back(spec.text(key.name)).c_str());
  }
  for (const bool outputs : {false, true}) {
    inputs_ = tensors_.size();
    for (const Workload::Declaration& declared : workload.tensors()) {
      if (declared.is_output() != outputs) continue;
      tensors_.push_back(declared.tensor);
      tensor_names_.push_back(texts_.emplace_back(declared.name).c_str());
      sizes_.push_back({declared.tensor.rows, declared.tensor.cols, 1});
    }
  }
}

Binding::~Binding() {
  if (implementation_.release != nullptr && state_ != nullptr) implementation_.release(state_);
}

Binding::Arguments& Binding::arguments_for(Stream& stream, const BufferSet& set) {
  const auto [entry, is_new] = arguments_.try_emplace(&set);
  Arguments& made = entry->second;
  if (!is_new) return made;
  const DeviceInfo& info = stream.device().info();
  const DLDevice device{info.backend == Backend::cuda ? kDLCUDA : kDLCPU, info.ordinal};
  if (implementation_.device != 0 && implementation_.device != static_cast<int>(device.device_type)) {
    throw Skip(fmt::format("{} is not for the {} back end", implementation_.name, name_of(info.backend)));
  }
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    made.tensors.push_back(
        {set[tensors_[i]], device, 2, dlpack_type(tensors_[i].dtype), sizes_[i].data(), &sizes_[i][1], 0});
  }
  made.call = {.name = name_.c_str(),
               .key_count = static_cast<std::int32_t>(keys_.size()),
               .keys = keys_.data(),
               .values = values_.data(),
               .input_count = static_cast<std::int32_t>(inputs_),
               .tensor_count = static_cast<std::int32_t>(tensors_.size()),
               .tensor_names = tensor_names_.data(),
               .tensors = made.tensors.data(),
               .stream = stream.native(),
               .threads = info.backend == Backend::cpu ? info.processors : 1,
               .state = &state_};
  return made;
}

void Binding::call(Stream& stream, const BufferSet& set) {
  Arguments& arguments = arguments_for(stream, set);
  for (std::size_t i = inputs_; i < tensors_.size(); ++i) arguments.tensors[i].data = set[tensors_[i]];
  int status = LAYERBENCH_OK;
  try {
    status = implementation_.call(&arguments.call);
  } catch (const std::exception& error) {
    throw std::runtime_error(fmt::format("{} threw: {}", implementation_.name, error.what()));
  } catch (...) {
    throw std::runtime_error(fmt::format("{} threw an exception", implementation_.name));
  }
  if (status == LAYERBENCH_OK) return;
  const std::string why = arguments.call.message != nullptr ? arguments.call.message : fmt::format("status {}", status);
  if (status == LAYERBENCH_DECLINED) throw Skip(fmt::format("{} declined: {}", implementation_.name, why));
  throw std::runtime_error(fmt::format("{} failed: {}", implementation_.name, why));
}

BufferSet Binding::results_in(const BufferSet& set) const {
  BufferSet results = set;
  for (std::size_t i = inputs_; i < tensors_.size(); ++i) {
    auto* data = static_cast<std::byte*>(arguments_.at(&set).tensors[i].data);
    const std::string output = tensor_names_[i];
    if (data == nullptr) throw WrongResult("wrong result: " + output + " is a null pointer");
    for (std::size_t input = 0; input < inputs_; ++input) {
      if (data < set[tensors_[input]] + tensors_[input].bytes() && set[tensors_[input]] < data + tensors_[i].bytes()) {
        throw WrongResult(fmt::format("wrong result: {} is the memory of the input {}", output, tensor_names_[input]));
      }
    }
    results.addresses[tensors_[i].id] = data;
  }
  return results;
}

}  // namespace layerbench
