// What NCCL writes with NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,COLL.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "bench/replay/trace/formats.h"

namespace layerbench::replay {
namespace {

constexpr std::string_view kMark = " NCCL INFO ";

// By ncclDataType_t.
constexpr std::array kTypes{Element::int8,  Element::uint8, Element::int32, Element::int32,
                            Element::int64, Element::int64, Element::fp16,  Element::fp32,
                            Element::fp64,  Element::bf16,  Element::fp8,   Element::fp8};

// The word after a keyword; empty if there is none.
std::string_view after(std::string_view line, std::string_view keyword) {
  const std::size_t at = line.find(keyword);
  if (at == std::string_view::npos) return "";
  line.remove_prefix(at + keyword.size());
  return line.substr(0, line.find_first_of(" ]"));
}

std::optional<Index> number_after(std::string_view line, std::string_view keyword, Index most) {
  const std::string_view word = after(line, keyword);
  if (word.empty() || word.find_first_not_of("-0123456789") != std::string_view::npos) return std::nullopt;
  const std::optional<Index> number = parse_number<Index>(word);
  if (number >= 0 && number <= most) return number;
  throw UsageError(fmt::format("{} is {}, but must be from 0 to the limit of {}", trim(keyword), quote(word), most));
}

// Without the colours of a launcher, and with plain spaces for those of a web page.
void clean(std::string& line) {
  std::size_t kept = 0;
  for (std::size_t at = 0; at < line.size(); ++at) {
    if (line[at] == '\x1b') {
      at = std::min(line.find('m', at), line.size());
    } else if (line[at] == '\xc2' && line[at + 1] == '\xa0') {
      line[kept++] = ' ';
      ++at;
    } else {
      line[kept++] = line[at];
    }
  }
  line.resize(kept);
}

// A rank is a device of a process.
struct Rank {
  Recording recording;
  std::map<std::string, DeclaredGroup, std::less<>> communicators;  // by address
  std::string last_batch;
  int ranks_at_init = 0;
};

class LogReader {
 public:
  void add(std::string_view line) {
    const std::size_t mark = line.find(kMark);
    if (mark == std::string_view::npos) return;
    const std::string_view message = line.substr(mark + kMark.size() - 1);
    const std::size_t colon = message.find(": opCount ");
    if (colon != std::string_view::npos) return add_call(rank_of(line.substr(0, mark)), message, colon);
    if (message.find(" - Init COMPLETE") != std::string_view::npos) add_init(rank_of(line.substr(0, mark)), message);
  }

  std::vector<Recording> finish() {
    std::vector<Recording> recordings;
    for (auto& [process, rank] : ranks_) {
      rank.recording.process = process;
      if (!rank.recording.entries.empty() || !rank.recording.left_out.empty()) {
        recordings.push_back(std::move(rank.recording));
      }
    }
    if (recordings.empty() && !ranks_.empty()) {
      throw UsageError("this log of NCCL has no calls: record it with NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,COLL");
    }
    return recordings;
  }

 private:
  // From "... host:pid:tid [device]".
  Rank& rank_of(std::string_view prefix) {
    const std::size_t bracket = std::min(prefix.rfind(" ["), prefix.size());
    const std::string_view device = after(prefix.substr(bracket), "[");
    std::string_view thread = prefix.substr(0, bracket);
    thread.remove_prefix(thread.rfind(' ') + 1);
    std::vector<std::string_view> parts = split(thread, ':');
    if (parts.size() < 3) parts.insert(parts.begin(), 3, "");
    if (std::ssize(ranks_) > kMaxRanks) throw UsageError(fmt::format("the limit is {} processes", kMaxRanks));
    Rank& rank = ranks_[fmt::format("{:>64} {:>8} {:>12}", parts.end()[-3], device, parts.end()[-2])];
    rank.recording.device = parse_number<std::uint8_t>(device).value_or(0);
    return rank;
  }

  static void add_init(Rank& rank, std::string_view message) {
    const std::optional<Index> index = number_after(message, " rank ", kMaxRanks - 1);
    const std::optional<Index> size = number_after(message, " nranks ", kMaxRanks);
    if (!index || !size || *index >= *size) return;
    DeclaredGroup group{.size = static_cast<int>(*size), .index = static_cast<int>(*index)};
    group.name = after(message, " commId ");
    // One that was split off has no id, but its members agree on its parent, its turn and its colour.
    if (const auto parent = rank.communicators.find(after(message, " parent ")); parent != rank.communicators.end()) {
      group.name =
          fmt::format("{:.200} {} {}", parent->second.name, after(message, " splitCount "), after(message, " color "));
    }
    if (group.size > rank.ranks_at_init) {
      rank.ranks_at_init = group.size;
      rank.recording.rank = group.index;
      rank.recording.ranks = group.size;
    }
    rank.communicators[std::string(after(message, " comm "))] = std::move(group);
  }

  void add_call(Rank& rank, std::string_view message, std::size_t colon) {
    Recording& recording = rank.recording;
    const std::optional<Index> count = number_after(message, " count ", kMaxElements);
    const std::optional<Index> type = number_after(message, " datatype ", kMaxCount);
    const std::optional<Index> root = number_after(message, " root ", kMaxRanks - 1);
    const std::string_view address = after(message, " comm ");
    if (!count || !type || !root || address.empty() || message.find(kMark) != std::string_view::npos) {
      return recording.leave_out("lines that are cut short or written over");
    }
    std::optional<Entry> entry = entry_named(trim(message.substr(0, colon)), recording);
    if (!entry) return;
    if (*type >= std::ssize(kTypes)) return recording.leave_out(fmt::format("calls of datatype {}", *type));

    const auto known = rank.communicators.find(address);
    const auto size = static_cast<int>(number_after(message, "[nranks=", kMaxRanks).value_or(0));
    const DeclaredGroup group = known != rank.communicators.end() ? known->second : DeclaredGroup{.size = size};
    entry->type = kTypes.at(*type);
    entry->flat = entry->op == Op::all_gather;
    entry->position = static_cast<int>(recording.entries.size());
    entry->group = recording.groups.id_of(group);
    entry->peer = has_root(entry->op) || is_transfer(entry->op) ? static_cast<int>(*root) : 0;
    set_sizes(*entry, *count, group.size);

    // The sends and receives of one ncclGroupEnd share their opCount.
    const std::string batch = is_transfer(entry->op) ? fmt::format("{} {}", address, after(message, " opCount ")) : "";
    if (!batch.empty() && batch == rank.last_batch) entry->posted = recording.entries.back().posted = true;
    rank.last_batch = batch;
    if (++calls_ > kMaxEntries) throw UsageError(fmt::format("the limit is {} calls", kMaxEntries));
    recording.add(*entry);
  }

  // NCCL counts a rank's part.
  static void set_sizes(Entry& entry, Index count, Index ranks) {
    const bool in_has_parts = scatters(entry.op) || entry.op == Op::all_to_all;
    const bool out_has_parts = gathers(entry.op) || entry.op == Op::all_to_all;
    entry.in = in_has_parts ? count * ranks : count;
    entry.out = !out_has_parts ? count : ranks > 0 ? count * ranks : kNone;
  }

  std::map<std::string, Rank> ranks_;  // by host, device and process, padded so that numbers sort
  Index calls_ = 0;
};

}  // namespace

std::vector<Recording> read_nccl_log(TextStream& text) {
  LogReader reader;
  std::string line;
  for (Index number = 1; !text.at_end(); ++number) {
    text.take_line(line);
    if (line.find("NCCL") == std::string::npos) continue;
    clean(line);
    try {
      reader.add(line);
    } catch (const UsageError& error) {
      throw UsageError(fmt::format("line {}: {}", number, error.what()));
    }
  }
  return reader.finish();
}

}  // namespace layerbench::replay
