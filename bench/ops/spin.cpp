#include "kernels/spin.h"

#include <fmt/core.h>

#include "bench/registry.h"
#include "common/harness/checker.h"
#include "kernels/enqueue.h"

namespace layerbench {
namespace {

constexpr Index kOneMinute = 60'000'000;

void build(const Case& c, Workload& w) {
  const Index nanoseconds = 1000 * c.size("us");
  const Tensor elapsed = w.output("elapsed", 1, 1, DType::int64);

  const auto call = [=](Stream& stream, const BufferSet& s) {
    kernels::enqueue(stream, kernels::Spin{nanoseconds, reinterpret_cast<Index*>(s[elapsed])});
  };
  const auto check = [=](Checker& checker) {
    if (const double spun = checker.at(elapsed, 0, 0); spun < static_cast<double>(nanoseconds)) {
      throw WrongResult(fmt::format("wrong result: it spun for {} of {} ns", spun, nanoseconds));
    }
  };
  w.add({.writes = {elapsed}, .plan = always(call), .check = check});
}

const Registrar spin_family(
    {.family = {"Spin", with_run_options({size_key("us", "Microseconds").at_most(kOneMinute)}, "warm"), build},
     .summary = "nothing, for a given time: it checks the timer",
     .work = "None",
     .example = "us:10,1000",
     .smoke = {"us:20"},
     .smoke_on_cuda = {"us:20/launch:graph"},
     .kernels = {"us:20"}});

}  // namespace

}  // namespace layerbench
