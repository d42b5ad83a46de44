#include "bench/replay/replay.h"

#include <fmt/core.h>

#include <algorithm>

#include "bench/registry.h"
#include "bench/replay/pool.h"
#include "bench/replay/recorded_sizes.h"
#include "bench/replay/script_runner.h"
#include "bench/replay/trace/load.h"
#include "bench/replay/trace_out.h"
#include "common/cases/mesh.h"
#include "common/harness/workload.h"
#include "common/program/flags.h"
#include "common/program/options.h"

namespace layerbench::replay {
namespace {

constexpr std::string_view kExample = "example";
constexpr std::string_view kQuantMin = "33554432";

// What the cases of a run share.
struct Traces {
  std::optional<Trace> given;
  std::optional<TraceOut> out;
  std::map<std::string, std::string> reports;  // by case
  std::size_t width = 0;                       // of the terminal that shows them

  const Trace& trace_of(const Case& spec) const {
    static const Trace example = parse_trace(example_trace());
    return spec.text("trace") == kExample ? example : *given;
  }
};

Strings op_names(Op last) {
  Strings names{"all"};
  for (int op = 0; op <= static_cast<int>(last); ++op) names.emplace_back(name_of(static_cast<Op>(op)));
  return names;
}

Ops ops_in(std::string_view text) {
  Ops ops;
  for (const std::string_view word : split(text, '+')) {
    if (const std::string name = lower_case(trim(word)); name == "all" || name == "default" || name == "*") {
      ops.set();
    } else if (const std::optional<Op> op = op_named(word)) {
      ops.set(static_cast<std::size_t>(*op));
    } else {
      throw UsageError(unknown_word("op", word, op_names(Op::gemm)));
    }
  }
  return ops;
}

Key op_key() {
  Key key = choice_key("op", op_names(Op::barrier), "Which operations, or several joined by +").or_all();
  std::erase(key.choices, "recv");  // the same work as `send`
  key.spell = [](std::string_view text) {
    const Ops ops = ops_in(text);
    Strings names;
    for (int op = 0; op < kOps; ++op) {
      if (ops[op]) names.emplace_back(name_of(static_cast<Op>(op)));
    }
    return ops.all() ? "all" : join(names, "+");
  };
  return key;
}

Key count_key(std::string name, std::string_view default_value, std::string meaning) {
  Key key = size_key(std::move(name), std::move(meaning)).at_most(kMaxCount - 1).as_option(std::string(default_value));
  key.min_size = 0;
  return key;
}

Key trace_key(const std::optional<Trace>& given) {
  Key key = choice_key("trace", {std::string(kExample)}, "That of --trace, or the built-in one")
                .or_default(given ? given->name : "");
  if (given) {
    key.choices.push_back(given->name);
  } else {
    key.default_for = [](const Launch&) -> std::string {
      throw UsageError("Replay needs --trace=PATH, or trace:example");
    };
  }
  return key;
}

Settings settings_of(const Case& spec) {
  return {.ops = ops_in(spec.text("op")),
          .async = spec.text("mode") == "async",
          .max = spec.size("max"),
          .batch = spec.size("batch"),
          .bits = static_cast<int>(spec.size("bits")),
          .quant_min = spec.size("quant_min"),
          .as_param = spec.text("rescale") == "param",
          .recorded_ranks = static_cast<int>(spec.size("recorded_ranks")),
          .ranks = static_cast<int>(spec.size("ranks"))};
}

void simplify(const Trace& trace, Case& spec) {
  if (spec.text("bits") == "32") spec.set("quant_min", std::string(kQuantMin));
  const std::string recorded = trace.ranks > 0 ? std::to_string(trace.ranks) : spec.text("ranks");
  if (spec.text("recorded_ranks").empty()) spec.set("recorded_ranks", recorded);
  if (trace.ranks > 0 && spec.text("recorded_ranks") != recorded) {
    throw UsageError(fmt::format("recorded_ranks is {}, but the trace has {}", spec.text("recorded_ranks"), recorded));
  }
}

void build(const std::shared_ptr<Traces>& traces, const Case& spec, Workload& w) {
  const auto script = std::make_shared<const Script>(traces->trace_of(spec), settings_of(spec));
  const int rank = script->first_busy_rank();
  if (rank == kNone) w.skip("the trace has no such operation here");
  if (spec.graph_launch()) w.skip("a graph can't time each operation");
  if (spec.cold_cache()) w.skip("a trace is replayed on one pool of buffers, which stays warm");

  Cost cost;
  double bus_bytes = 0;
  PoolSizes pool;
  Bundler bundler(*script);
  script->visit_calls(std::max(rank, 0), [&](const TraceCall& call) {
    const Index bytes = call.bytes(script->settings().bits);
    cost = {sum({cost.flop_count, call.op == Op::gemm ? script->flop_count(call) : 0}), sum({cost.bytes_moved, bytes})};
    bus_bytes += static_cast<double>(bytes) * call.bus_factor();
    pool.make_room(*script, call, bundler.add(call).offset);
  });
  const GroupShape world = Mesh::of(spec).tp;
  const Index link_bytes = cost.flop_count == 0 ? cost.bytes_moved : 0;
  w.set_link({link_bytes, link_bytes > 0 ? bus_bytes / static_cast<double>(link_bytes) : 0});

  Listeners listeners;
  if (spec.text("trace") != kExample) {
    listeners.on_report = [traces, name = spec.name()](const Summary& summary) {
      traces->reports[name] = summary.text(traces->width);
    };
    if (traces->out) listeners.on_own_times = std::bind_front(&TraceOut::write, &*traces->out);
  }
  w.run_with([=](const Harness& harness) { return make_script_runner(script, world, harness, listeners); }, world, cost,
             pool.total());
}

Family family_of(const std::shared_ptr<Traces>& traces) {
  return with_mesh(
      Parallelism::groups,
      {.name = "Replay",
       .keys =
           {trace_key(traces->given), op_key(),
            choice_key("mode", {"blocking", "async"}, "Each operation between barriers, or as recorded")
                .as_option("blocking"),
            count_key("max", "0", "Only so many entries; 0 for all"),
            count_key("batch", "0", "Also report the time of every so many operations"),
            choice_key("bits", {"32", "16", "8"}, "How large fp32 inputs travel").as_option("32"),
            count_key("quant_min", kQuantMin, "The least elements that are quantised"),
            choice_key("rescale", {"peer", "param"}, "How sizes follow the number of ranks").as_option("peer"),
            size_key("recorded_ranks", "The job's ranks, where the trace doesn't say").at_most(kMaxRanks).optional()},
       .build = [traces](const Case& spec, Workload& w) { build(traces, spec, w); },
       .simplify = [traces](Case& spec) { simplify(traces->trace_of(spec), spec); },
       .has_work =
           [traces](const Case& spec) {
             return spec.text("op") == "all" ||
                    Script(traces->trace_of(spec), settings_of(spec)).first_busy_rank() != kNone;
           }});
}

class TraceFeature final : public Feature {
 public:
  std::string context_key() const override { return "trace"; }

  void add_flags(Flags& flags) override {
    flags.text("--trace", "PATH", "A communication trace to replay: a file, or a folder with one per rank", path_);
    flags.text("--trace_out", "DIR", "Write the trace back here, with its latencies", out_path_);
  }

  std::optional<Subject> load(const Options& options) override {
    if (path_.empty() && !out_path_.empty()) throw UsageError("--trace_out needs --trace");
    if (path_.empty()) return std::nullopt;
    const Trace& given = traces_->given.emplace(load_trace(path_));
    if (!out_path_.empty() && options.task == Options::Task::measure) traces_->out.emplace(out_path_, path_);
    traces_->width = display_width(options);
    fail_on_skip_ = options.fail_on_skip;
    return Subject{family_of(traces_), given.notes, sizes_as_json(given), sizes_as_text(given, traces_->width)};
  }

  Strings notes_on(const Case& spec) const override {
    const Settings settings = settings_of(spec);
    const std::string text = Layout(traces_->trace_of(spec), settings.recorded_ranks, settings.ranks).text();
    return text.empty() ? Strings{} : Strings{text};
  }

  // That of the whole trace stands for those of its parts.
  std::string report(const Findings& findings) const override {
    std::string text;
    for (const Case& spec : findings.cases) {
      const auto found = traces_->reports.find(spec.name());
      if (found == traces_->reports.end()) continue;
      Case whole = spec;
      whole.set("op", "all");
      if (spec.text("op") == "all" || !traces_->reports.contains(whole.name()))
        text += "\n" + found->first + "\n" + found->second;
    }
    return text;
  }

  void judge() const override {
    if (traces_->out && !traces_->out->failure().empty()) {
      throw std::runtime_error("--trace_out is incomplete: " + traces_->out->failure());
    }
    if (fail_on_skip_ && !traces_->given->left_out.empty()) {
      throw std::runtime_error("communication was left out, and --fail_on_skip is set: " + traces_->given->left_out);
    }
  }

 private:
  std::string path_;
  std::string out_path_;
  bool fail_on_skip_ = false;
  std::shared_ptr<Traces> traces_ = std::make_shared<Traces>();
};

const Registrar replay_family({.family = family_of(std::make_shared<Traces>()),
                               .summary = "a recorded job's communication",
                               .work = "The sum of the trace's operations, rescaled to the ranks at hand",
                               .example = "trace:example",
                               .smoke = {"trace:example/op:all/mode:blocking,async/bits:32,8/quant_min:1"},
                               .kernels = {"trace:example/op:all/mode:blocking/bits:16,8/quant_min:1"}});

}  // namespace

std::shared_ptr<Feature> make_trace_feature() { return std::make_shared<TraceFeature>(); }

}  // namespace layerbench::replay
