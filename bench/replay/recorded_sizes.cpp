#include "bench/replay/recorded_sizes.h"

#include <fmt/core.h>

#include <algorithm>

#include "bench/replay/table.h"
#include "common/base/json_text.h"

namespace layerbench::replay {
namespace {

struct Sizes {
  Values in;
  Values out;
  Index in_bytes = 0;
  Index out_bytes = 0;
};

std::map<Op, Sizes> recorded_sizes(const Trace& trace) {
  std::map<Op, Sizes> by_op;
  const Recording& recording = trace.recordings.front();
  for (const Entry& entry : recording.entries) {
    if (entry.op == Op::gemm) continue;
    const int stated = entry.group == kNone ? 0 : recording.groups[entry.group].size;
    const int ranks = std::max(1, stated > 0 ? stated : trace.ranks);
    const Index parts = gathers(entry.op) ? ranks : 1;
    const Index in = entry.in * size_of(entry.type);
    const Index out = product({entry.out != kNone ? entry.out : entry.count(ranks) * parts, size_of(entry.type)});
    Sizes& sizes = by_op[entry.op];
    sizes.in.push_back(static_cast<double>(in));
    sizes.out.push_back(static_cast<double>(out));
    sizes.in_bytes = sum({sizes.in_bytes, in});
    sizes.out_bytes = sum({sizes.out_bytes, out});
  }
  return by_op;
}

}  // namespace

std::string sizes_as_json(const Trace& trace) {
  JsonMembers ops;
  for (const auto& [op, sizes] : recorded_sizes(trace)) {
    ops.emplace_back(name_of(op), json_object({{"count", std::to_string(sizes.in.size())},
                                               {"in_bytes", std::to_string(sizes.in_bytes)},
                                               {"out_bytes", std::to_string(sizes.out_bytes)}}));
  }
  const int ranks = std::max({1, trace.ranks, trace.recordings.front().rank + 1});
  return json_object({{"ranks", std::to_string(ranks)}, {"ops", json_object(ops)}});
}

std::string sizes_as_text(const Trace& trace, std::size_t width) {
  std::vector<Strings> rows{{"Operation", "Count", "Bytes", "Total", "Min", "Mean", "p50", "p95", "Max"}};
  for (const auto& [op, sizes] : recorded_sizes(trace)) {
    Strings& row = rows.emplace_back(Strings{std::string(name_of(op)), std::to_string(sizes.in.size())});
    if (op == Op::wait || op == Op::barrier) continue;
    row.emplace_back("in");
    append_spread(row, sizes.in, whole);
    append_spread(rows.emplace_back(Strings{"", "", "out"}), sizes.out, whole);
  }
  const std::string whose = trace.is_shared() ? "every rank" : fmt::format("rank {}", trace.recordings.front().rank);
  return fmt::format("\n{} as recorded for {}{}:\n\n", trace.name, whose,
                     trace.ranks > 0 ? fmt::format(" of {}", trace.ranks) : "") +
         table(rows, width);
}

}  // namespace layerbench::replay
