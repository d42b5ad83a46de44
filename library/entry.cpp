// The two ways into liblayerbench.so: a project's main(), and Python's call.
#include <cerrno>
#include <filesystem>
#include <utility>

#include "bench/families.h"
#include "build_config.h"
#include "common/base/program_name.h"
#include "common/base/terminal.h"
#include "library/families.h"

namespace layerbench {

// python/layerbench/_abi.py has the same fields. The two always come together, so this is no public interface.
struct PythonRun {
  int argc;
  char** argv;
  int implementation_count;
  const LayerbenchImplementation* implementations;
  const char* interpreter;  // null unless the arguments are the script's own
  int can_restart;
  const char* versions;                  // "name=version", a line for each
  void (*on_results)(const char* json);  // both or none: see Host
  void (*on_error)(const char* message);
};

namespace {

Program library_program() {
  Program program = layerbench_program();
  program.report_program = "layerbench-report";
#ifdef LAYERBENCH_EMULATED
  program.emulated = true;
#endif
  return program;
}

int run_for_python(const PythonRun& run) {
  Program program = library_program();
  program.implementations.assign(run.implementations, run.implementations + run.implementation_count);
  program.host = {.outlives_the_run = true,
                  .can_restart = run.can_restart != 0,
                  .has_a_command = run.interpreter != nullptr,
                  .interpreter = run.interpreter != nullptr ? run.interpreter : "",
                  .on_results = run.on_results,
                  .on_error = run.on_error};
  program.library_versions = [&, own = program.library_versions](Backend backend) {
    Versions versions = own(backend);
    for (const std::string_view line : split(run.versions, '\n')) {
      if (const std::size_t sign = line.find('='); sign != std::string_view::npos)
        versions.emplace(line.substr(0, sign), line.substr(sign + 1));
    }
    return versions;
  };
  std::string name = std::filesystem::path(run.argv[0]).filename();
  char* const earlier = std::exchange(program_invocation_short_name, name.data());
  const int status = run_program(program, run.argc, run.argv);
  program_invocation_short_name = earlier;
  return status;
}

}  // namespace
}  // namespace layerbench

LAYERBENCH_EXPORT int layerbench_run(const layerbench::PythonRun* run) { return layerbench::run_for_python(*run); }

// The deleter of our DLPack tensors, whose memory stays ours. JAX can't do without one.
LAYERBENCH_EXPORT void layerbench_keep(void* /*tensor*/) {}

#if LAYERBENCH_CUDA
// For DLPack, where a consumer has another stream.
LAYERBENCH_EXPORT int layerbench_order_streams(void* first, void* second) {
  return layerbench::order_cuda_streams(first, second) ? 1 : 0;
}
#endif

int main(int argc, char** argv) {
  using namespace layerbench;
  Program program = library_program();
  try {
    add_registered_families(program);
  } catch (const UsageError& error) {
    print_message(program_name() + ": " + error.what());
    return 2;
  }
  return run_program(program, argc, argv);
}
