#include "common/harness/workload.h"

#include <algorithm>
#include <utility>

#include "common/cases/case.h"

namespace layerbench {
namespace {

std::vector<int> ids_in(std::initializer_list<const std::vector<Tensor>*> lists) {
  std::vector<int> ids;
  for (const std::vector<Tensor>* list : lists) {
    for (const Tensor& tensor : *list) {
      if (tensor) ids.push_back(tensor.id);
    }
  }
  return ids;
}

}  // namespace

std::vector<int> Step::changed() const { return ids_in({&writes, &updates}); }

std::vector<int> Step::touched() const { return ids_in({&reads, &writes, &updates}); }

Workload Workload::of(const Case& spec) {
  Workload workload;
  workload.is_composite_ = spec.family().is_composite;
  try {
    spec.family().build(spec, workload);
  } catch (const UsageError& error) {
    throw UsageError(spec.name() + ": " + error.what());
  }
  return workload;
}

Tensor Workload::input(std::string name, Index rows, Index cols, DType dtype, Uniform range) {
  return declare(Role::input, std::move(name), rows, cols, dtype, range);
}

Tensor Workload::integers(std::string name, Index count, std::function<Index(Index)> integer_at, DType dtype) {
  const Tensor tensor = input(std::move(name), 1, count, dtype);
  tensors_.back().integer_at = std::move(integer_at);
  return tensor;
}

Tensor Workload::state(std::string name, Index rows, Index cols, DType dtype, Uniform range) {
  return declare(Role::state, std::move(name), rows, cols, dtype, range);
}

Tensor Workload::scratch(std::string name, Index rows, Index cols, DType dtype) {
  return declare(Role::scratch, std::move(name), rows, cols, dtype);
}

Tensor Workload::output(std::string name, Index rows, Index cols, DType dtype) {
  return declare(Role::output, std::move(name), rows, cols, dtype);
}

Tensor Workload::partial_output(std::string name, Index rows, Index cols, DType dtype) {
  return declare(Role::partial_output, std::move(name), rows, cols, dtype);
}

void Workload::add(Step step) {
  for (const Tensor& tensor : step.writes) {
    if (!tensor || tensors_[tensor.id].role == Role::scratch) continue;
    Declaration& declared = tensors_[tensor.id];
    if (!declared.is_output() || std::exchange(declared.is_written, true) || tensor.row_axes ||
        tensor.count() != declared.tensor.count()) {
      throw std::logic_error("only a new output can be written, and only whole; a step can update " + declared.name);
    }
  }
  for (const int id : ids_in({&step.updates})) tensors_[id].is_updated = true;
  if (step.group && std::ranges::count(groups_, *step.group) == 0) groups_.push_back(*step.group);
  cost_ = {sum({cost_.flop_count, step.cost.flop_count}), sum({cost_.bytes_moved, step.cost.bytes_moved})};
  if (is_composite_) step_names_.insert(step_names_.end(), step.cases.begin(), step.cases.end());
  steps_.push_back(std::move(step));
}

void Workload::run_with(MakeRunner make, const GroupShape& group, Cost cost, Index memory_bytes) {
  make_runner_ = std::move(make);
  groups_ = {group};
  cost_ = cost;
  memory_bytes_ = memory_bytes;
}

Workload& Workload::in_part(const std::string& part) {
  prefix_ = part + ".";
  return *this;
}

Tensor Workload::declare(Role role, std::string name, Index rows, Index cols, DType dtype, Uniform range) {
  const Tensor tensor{static_cast<int>(tensors_.size()), rows, cols, dtype};
  memory_bytes_ = sum({memory_bytes_, tensor.bytes()});
  tensors_.push_back(
      {.tensor = tensor, .name = prefix_ + std::move(name), .role = role, .range = range, .same_in = same_in_});
  return tensor;
}

}  // namespace layerbench
