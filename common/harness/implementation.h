#pragma once

#include <deque>
#include <map>
#include <memory>

#include "common/cases/case.h"
#include "common/harness/workload.h"
#include "include/layerbench/plugin.h"

namespace layerbench {

// Somebody else's kernel for one case: of a plug-in, or of Python.
class Binding {
 public:
  Binding(const LayerbenchImplementation& implementation, const Case& spec, const Workload& workload);
  ~Binding();
  Binding(const Binding&) = delete;
  Binding& operator=(const Binding&) = delete;

  // Throws Skip if the implementation declines, and another exception if it fails.
  void call(Stream& stream, const BufferSet& set);

  // The set with the results where its last call left them.
  BufferSet results_in(const BufferSet& set) const;

 private:
  struct Arguments {
    std::vector<DLTensor> tensors;
    LayerbenchCall call;
  };

  Arguments& arguments_for(Stream& stream, const BufferSet& set);

  LayerbenchImplementation implementation_;
  std::string name_;
  std::deque<std::string> texts_;
  std::vector<const char*> keys_;
  std::vector<const char*> values_;
  std::vector<const char*> tensor_names_;
  std::vector<Tensor> tensors_;                     // the inputs, and then the outputs
  std::vector<std::array<std::int64_t, 3>> sizes_;  // rows, cols and 1: a shape, and overlapping it the strides
  std::size_t inputs_ = 0;
  std::map<const BufferSet*, Arguments> arguments_;
  void* state_ = nullptr;
};

}  // namespace layerbench
