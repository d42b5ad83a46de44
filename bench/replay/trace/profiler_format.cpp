// The traces of PyTorch's profiler. A collective appears there up to four times: as a record, an annotation, a kernel,
// and an annotation of that. Of the first three, the one that says most is taken.
#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "bench/replay/trace/formats.h"
#include "bench/replay/trace/profiler_timeline.h"

namespace layerbench::replay {
namespace {

using Event = ProfilerTimeline::Event;

// One way in which collectives appear.
struct Appearance {
  Recording recording;  // holds the lists, and counts what is left out
  std::deque<Event> events;
  Index without_shapes = 0;

  bool exists() const { return !events.empty() || !recording.left_out.empty() || without_shapes > 0; }
};

class ProfilerReader final : public RecordReader {
 public:
  void describe_job(const Json& info) override {
    if (info["rank"].integer() >= 0) rank_ = static_cast<int>(info["rank"].count("rank", kMaxRanks - 1));
    if (info["world_size"]) ranks_ = static_cast<int>(info["world_size"].count("world_size", kMaxRanks));
    named_.declare(info["pg_config"]);
  }

  void add(const Json& event) override {
    const std::string_view name = event["name"].text();
    const std::string_view category = event["cat"].text();
    if (name == "record_param_comms") return add_record(event, records_);
    if (category == "kernel" || category == "Kernel") return add_kernel(event, name);
    if (category == "gpu_user_annotation") return;
    if (name.starts_with("nccl:") || name.starts_with("xccl:")) return add_annotation(event, name.substr(5), on_gpu_);
    if (name.starts_with("gloo:")) return add_annotation(event, name.substr(5), on_host_);
    if (category == "user_annotation") add_marker(event, name);
  }

  Recording finish() override {
    Appearance& best = records_.exists() ? records_ : on_gpu_.exists() ? on_gpu_ : on_host_;
    Appearance& chosen = &best != &records_ && in_kernels_.exists() ? in_kernels_ : best;
    if (chosen.without_shapes > 0) {
      throw UsageError("its collectives have no sizes: record it with torch.profiler.profile(record_shapes=True)");
    }
    Recording& recording = chosen.recording;
    for (std::size_t i = 0; on_gpu_.exists() && i < on_host_.events.size(); ++i) recording.leave_out("calls of Gloo");
    if (&chosen == &on_gpu_ || &chosen == &on_host_) {
      recording.notes.emplace_back(
          "this profiler recorded no groups, roots, splits or waits: collectives span the world, and split evenly");
    }
    ProfilerTimeline::sort(chosen.events);
    timeline_.set_gpu_times(chosen.events);
    if (&chosen != &in_kernels_) timeline_.set_markers(chosen.events, recording);
    for (; !chosen.events.empty(); chosen.events.pop_front()) {
      Entry& entry = chosen.events.front().entry;
      entry.position = static_cast<int>(recording.entries.size());
      if (entry.group != kNone) entry.group = resolve_group(entry.group, recording);
      recording.add(entry);
    }
    recording.rank = rank_;
    recording.ranks = std::max(ranks_, named_.largest());
    return std::move(recording);
  }

 private:
  // Its name, the text of its ranks, its size, first rank and stride.
  using GroupKey = std::tuple<std::string, std::string, Index, Index, Index>;

  static double start_of(const Json& event) { return event["ts"].number().value_or(0); }
  static double duration_of(const Json& event) { return event["dur"].number().value_or(0); }
  static Index thread_of(const Json& event) { return event["tid"].integer().value_or(0); }
  static Index id_of(const Json& event) { return event["args"]["External id"].integer().value_or(kNone); }

  void keep(const Json& event, const Entry& entry, Appearance& into) {
    count_one();
    into.events.push_back({start_of(event), id_of(event), thread_of(event), entry});
  }

  void count_one() {
    if (++kept_ > kMaxEntries) throw UsageError(fmt::format("the limit is {} collectives and markers", kMaxEntries));
  }

  void add_record(const Json& event, Appearance& into) {
    const Json args = event["args"];
    const Json name = args["Collective name"];
    std::optional<Entry> entry = name ? entry_named(name.text(), into.recording) : std::nullopt;
    if (!entry) return;
    if (const Index sequence = args["Seq"].integer().value_or(kNone); sequence >= 0) entry->request = sequence;
    if (entry->op == Op::wait) return keep(event, *entry, into);

    if (entry->op != Op::barrier) {
      if (!set_type(*entry, args["dtype"].text(), into.recording)) return;
      entry->in = args["In msg nelems"].count("In msg nelems", kMaxElements);
      entry->out = args["Out msg nelems"].count("Out msg nelems", kMaxElements);
    }
    entry->rough = true;
    if (entry->op == Op::all_to_all) {
      into.recording.set_lists(*entry, splits(args, "In split size", entry->in, into.recording),
                               splits(args, "Out split size", entry->out, into.recording));
    }
    entry->group = group_keys_.id_of(
        {std::string(args["Process Group Name"].text()), std::string(args["Process Group Ranks"].text()),
         args["Group size"] ? args["Group size"].count("Group size", kMaxRanks) : 0,
         args["Global rank start"].integer().value_or(kNone), args["Global rank stride"].integer().value_or(kNone)});
    if (read_peer(args, *entry, into.recording)) keep(event, *entry, into);
  }

  static bool read_peer(const Json& args, Entry& entry, Recording& recording) {
    if (has_root(entry.op) && args["Rank"]) entry.peer = static_cast<int>(args["Rank"].count("Rank", kMaxRanks - 1));
    if (!is_transfer(entry.op)) return true;
    entry.posted = true;
    const Json in_world = args[entry.op == Op::send ? "Dst Rank" : "Src Rank"];
    if (in_world) entry.group = kNone;
    const Json peer = in_world ? in_world : args["Rank"];
    if (peer.integer() >= 0) {
      entry.peer = static_cast<int>(peer.count("the peer's rank", kMaxRanks - 1));
    } else {
      recording.leave_out(fmt::format("{} without a peer", name_of(entry.op)));
    }
    return peer.integer() >= 0;
  }

  std::vector<Index> splits(const Json& args, std::string_view key, Index count, Recording& recording) {
    Json given = args[key];
    if (given.text().find("...") != std::string_view::npos) {
      append_once(recording.notes, "the profiler has cut long lists of splits short; those all-to-alls split evenly");
      return {};
    }
    if (given.kind() == Json::Kind::string && scratch_.parse(given.text())) given = Json(scratch_);
    return checked_splits(given.counts(key, kMaxElements), count, key, true);
  }

  // Such as "all_reduce" or "send 0->1".
  void add_annotation(const Json& event, std::string_view name, Appearance& into) {
    if (name == "coalesced") return;  // encloses others
    std::optional<Entry> entry = entry_named(name, into.recording);
    if (!entry) return;
    const Json shapes = event["args"]["Input Dims"];
    if (entry->op == Op::barrier) return keep(event, *entry, into);
    if (!shapes) {
      ++into.without_shapes;
      return;
    }
    entry->rough = true;
    if (!set_type(*entry, event["args"]["Input type"].at(0).text(), into.recording)) return;
    if (is_transfer(entry->op) || entry->op == Op::scatter) {
      return into.recording.leave_out(fmt::format("{} without a peer", name_of(entry->op)));
    }
    // An all-to-all or reduce-scatter of lists has a tensor for each rank.
    for (const Json& shape : shapes.items()) {
      double elements = 1;
      for (const Index side : shape.counts("a side in Input Dims", kMaxElements)) elements *= static_cast<double>(side);
      if (!(elements + static_cast<double>(entry->in) <= kMaxElements)) {
        throw UsageError(fmt::format("Input Dims passes the limit of {} elements", kMaxElements));
      }
      entry->in += static_cast<Index>(elements);
    }
    keep(event, *entry, into);
  }

  void add_kernel(const Json& event, std::string_view name) {
    if (name.find("ncclKernel") == std::string_view::npos && name.find("ncclDevKernel") == std::string_view::npos) {
      return;
    }
    if (!records_.exists()) add_record(event, in_kernels_);
    const std::vector<std::string_view> words = split(name, '_');
    const std::optional<Op> op = words.size() > 1 ? op_named(words[1]) : std::nullopt;
    count_one();
    timeline_.add_kernel(start_of(event), duration_of(event), id_of(event), op.value_or(Op::all_to_all));
  }

  void add_marker(const Json& event, std::string_view name) {
    count_one();
    timeline_.add_marker(start_of(event), duration_of(event), thread_of(event), without_step_number(name));
  }

  // At the end, since the list of groups may come last.
  int resolve_group(int key, Recording& recording) {
    const auto [place, is_new] = resolved_.try_emplace(key);
    if (!is_new) return place->second;
    const auto& [name, ranks, size, first, stride] = group_keys_[key];
    DeclaredGroup group = named_.find(name, size, first, stride);
    if (scratch_.parse(ranks) && size > 0 && std::ssize(Json(scratch_).items()) == size) {
      group = {ranks_in(Json(scratch_), "Process Group Ranks"), static_cast<int>(size)};
    }
    return place->second = recording.groups.id_of(group);
  }

  Appearance records_;
  Appearance in_kernels_;  // all there is of a profile without CPU activity
  Appearance on_gpu_;
  Appearance on_host_;
  ProfilerTimeline timeline_;
  Interned<GroupKey> group_keys_;
  std::map<int, int> resolved_;
  NamedGroups named_;
  JsonRecord scratch_;
  Index kept_ = 0;
  int rank_ = kNone;
  int ranks_ = 0;
};

}  // namespace

std::unique_ptr<RecordReader> profiler_reader() { return std::make_unique<ProfilerReader>(); }

}  // namespace layerbench::replay
