// layer-dump cpu|cuda CONFIG PATTERN FOLDER: runs a Layer case's steps once. An input whose FOLDER/NAME.in exists gets
// that file's bytes, and afterwards every tensor is written to FOLDER/NAME.out.
#include <filesystem>
#include <fstream>
#include <iostream>

#include "bench/layer/config.h"
#include "bench/layer/layer.h"
#include "common/cases/pattern.h"
#include "common/device/open.h"
#include "common/harness/buffers.h"
#include "common/harness/timeline.h"

namespace layerbench {
namespace {

void dump(Backend backend, const Model& model, const std::string& pattern, const std::filesystem::path& folder) {
  const Families families{layer_family({model}, {model.full_name()})};
  const Workload workload = Workload::of(Pattern(pattern, families, {}).cases().front());
  const std::unique_ptr<Device> device = open_device(backend, 0, 1);
  Stream& stream = device->stream();
  const Buffers buffers(stream, Dataflow(workload), {}, {});
  const BufferSet& set = buffers.sets().front();

  for (const Workload::Declaration& declared : workload.tensors()) {
    std::ifstream file(folder / (declared.name + ".in"), std::ios::binary);
    if (!file) continue;
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    if (declared.is_output() || std::ssize(bytes) != declared.tensor.bytes()) {
      throw std::runtime_error(declared.name + " is no input of that size");
    }
    stream.upload(set[declared.tensor], bytes.data(), std::ssize(bytes));
  }
  Timeline timeline;
  for (const Step& step : workload.steps()) {
    const Call call = step.plan({stream, set, nullptr, timeline}).front().call;
    call(stream, set);
    stream.synchronize();
  }
  for (const Workload::Declaration& declared : workload.tensors()) {
    std::string bytes(declared.tensor.bytes(), '\0');
    stream.download(bytes.data(), set[declared.tensor], std::ssize(bytes));
    std::ofstream(folder / (declared.name + ".out"), std::ios::binary) << bytes;
  }
}

}  // namespace
}  // namespace layerbench

int main(int argc, char** argv) try {
  using layerbench::Backend;
  if (argc != 5) throw std::runtime_error("usage: layer-dump cpu|cuda CONFIG PATTERN FOLDER");
  layerbench::dump(std::string(argv[1]) == "cuda" ? Backend::cuda : Backend::cpu,
                   layerbench::read_config(argv[2]).model, argv[3], argv[4]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
