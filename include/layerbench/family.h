// A family of your own. Link with layerbench::main, which brings main() with all of bench's flags, ranks and reports.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace layerbench::family {

// A dense row-major matrix of the case's dtype.
struct Matrix {
  int id;
  std::int64_t rows;
  std::int64_t cols;
};

// One call's memory, on the device.
class Call {
 public:
  template <class T>
  T* data(const Matrix& matrix) const {
    return static_cast<T*>(address(matrix));
  }
  virtual void* address(const Matrix& matrix) const = 0;
  virtual void* stream() const = 0;  // the cudaStream_t that all work goes on; null on the CPU

 protected:
  ~Call() = default;
};

// An input's element, exactly.
using Inputs = std::function<double(const Matrix&, std::int64_t row, std::int64_t col)>;

struct Expected {
  double value;
  double error = 0;  // how far correct arithmetic may stray. The rounding to the output's type comes on top
};

using Reference = std::function<Expected(const Inputs&, std::int64_t row, std::int64_t col)>;

// A case declares its work here. Nothing is allocated or run yet.
class Case {
 public:
  virtual std::int64_t size(const std::string& key) const = 0;
  virtual std::string dtype() const = 0;  // "fp32", "fp16" or "bf16"

  // Uniform random values.
  virtual Matrix input(const std::string& name, std::int64_t rows, std::int64_t cols, float low = -1,
                       float high = 1) = 0;
  virtual Matrix output(const std::string& name, std::int64_t rows, std::int64_t cols, Reference reference) = 0;

  // Of a call. Its bytes are those of all its matrices.
  virtual void set_flops(std::int64_t count) = 0;

  // A back end without a kernel skips the case.
  virtual void on_cpu(std::function<void(const Call&)> kernel) = 0;
  virtual void on_cuda(std::function<void(const Call&)> kernel) = 0;

 protected:
  ~Case() = default;
};

struct Definition {
  std::string name;
  std::string summary;
  std::vector<std::string> sizes;  // its keys, before dtype, cache, launch and impl
  std::string example;             // the keys of the cases that run unless others are asked for
  std::function<void(Case&)> build;
};

// Define one outside of any function.
struct Registration {
  explicit Registration(Definition definition);
};

}  // namespace layerbench::family
