#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/dtype.h"
#include "common/cases/key.h"

namespace layerbench {

class Case;
class Workload;

// What Google Benchmark appends to the name of a case.
inline constexpr std::string_view kManualTime = "/manual_time";

// The value of `impl` for our own kernels.
inline constexpr std::string_view kOwn = "own";

// How a family's cases divide the ranks: not at all, into groups of `ranks`, or into groups of `tp` and so many as
// `dp`.
enum class Parallelism { none, groups, tensor, tensor_and_data };

struct Family {
  std::string name;
  std::vector<Key> keys;  // in the order of the name; see with_run_options()

  // Declares the case's tensors and steps. It allocates nothing and needs no device.
  std::function<void(const Case&, Workload&)> build;

  // Drops values that change nothing and fills in those that follow from others, so that the same work has one name.
  std::function<void(Case&)> simplify;

  // Whether its steps are cases of other families.
  bool is_composite = false;

  // Whether a case has any work. One that has none is left out where all values of a key run unasked.
  std::function<bool(const Case&)> has_work;

  Parallelism parallelism = Parallelism::none;  // see with_mesh()

  // Whether one device does one rank's share of the case, without the others.
  std::function<bool(const Case&)> runs_alone;

  // Of the model that a case is a part of.
  std::function<double(const Case&)> parameters;
};

using Families = std::vector<Family>;

// Appends the options of every family.
std::vector<Key> with_run_options(std::vector<Key> keys, const std::string& default_cache = "cold");

// A family with a value for each of its keys.
class Case {
 public:
  Case(const Family& family, Strings values) : family_(&family), values_(std::move(values)) {}

  const Family& family() const { return *family_; }
  std::string name() const;
  std::vector<std::pair<std::string, std::string>> named_keys() const;  // with their values
  bool has(std::string_view key) const;

  // Empty for an optional key that was left out.
  const std::string& text(std::string_view key) const { return values_[position(key)]; }
  Index size(std::string_view key) const;
  double number(std::string_view key) const;

  // For an enum that lists the key's choices in their order.
  template <class Enum>
  Enum choice(std::string_view key) const {
    return static_cast<Enum>(choice_index(key));
  }

  DType dtype() const { return choice<DType>("dtype"); }
  bool cold_cache() const { return text("cache") == "cold"; }
  bool graph_launch() const { return text("launch") == "graph"; }

  // Whether `impl` names a kernel that is not ours, and the same case with ours.
  bool is_anothers() const { return has("impl") && text("impl") != kOwn; }
  Case own() const;

  void set(std::string_view key, std::string value) { values_[position(key)] = std::move(value); }

 private:
  std::size_t position(std::string_view key) const;
  std::size_t choice_index(std::string_view key) const;

  const Family* family_;
  Strings values_;
};

}  // namespace layerbench
