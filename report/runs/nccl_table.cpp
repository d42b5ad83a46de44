#include "report/runs/nccl_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "report/runs/cut_off.h"

namespace layerbench::report {
namespace {

using Words = std::vector<std::string_view>;

Words words_of(std::string_view line) {
  Words words;
  for (const std::string_view between_tabs : split(line, '\t')) {
    for (const std::string_view word : split(between_tabs, ' ')) {
      if (!word.empty()) words.push_back(word);
    }
  }
  return words;
}

std::size_t position(const Words& words, std::string_view word, std::size_t from = 0) {
  while (from < words.size() && words[from] != word) ++from;
  return from;
}

std::string_view word_at(const Words& words, std::size_t index) { return index < words.size() ? words[index] : ""; }

std::optional<double> figure(std::string_view word) {
  const std::optional<double> number = parse_number<double>(word);
  return number && std::isfinite(*number) && *number >= 0 ? number : std::nullopt;
}

class LogReader {
 public:
  void read(std::string_view line) {
    ++line_number_;
    const std::size_t message = start_of_nccl_message(line);
    unfinished_line_ += line.substr(0, message);
    if (message == std::string_view::npos) read_whole_line(std::exchange(unfinished_line_, {}));
  }

  std::vector<NcclTable> finish() {
    require_footer();
    return std::move(tables_);
  }

 private:
  // A row is printed in pieces, and "host:12:34 [0] NCCL INFO ..." can land between them.
  std::size_t start_of_nccl_message(std::string_view line) const {
    if (!in_table_ || line.find("] NCCL ") == std::string_view::npos) return std::string_view::npos;
    std::size_t start = std::string_view::npos;
    for (const std::string& host : tables_.back().hosts) start = std::min(start, line.find(host + ":"));
    const bool follows_a_row = parse_number<Index>(word_at(words_of(line.substr(0, start)), 0)).has_value();
    return follows_a_row || !unfinished_line_.empty() ? start : std::string_view::npos;
  }

  void read_whole_line(std::string_view line) {
    // mpirun --tag-output and srun --label put the rank first.
    Words words = words_of(line.find("<stdout>:") < 20 ? line.substr(line.find(':') + 1) : line);
    if (words.size() > 1 && words[0].ends_with(':') && figure(words[0].substr(0, words[0].size() - 1))) {
      words.erase(words.begin());
    }
    if (word_at(words, 1) == "size" && word_at(words, 2) == "count" && position(words, "busbw") < words.size()) {
      start_table(words);
    } else if (in_table_ && line.find("Out of bounds values") != std::string_view::npos) {
      tables_.back().failed = position(words, "FAILED") < words.size();
      in_table_ = false;
    } else if (in_table_ && parse_number<Index>(word_at(words, 0)) && parse_number<Index>(word_at(words, 1))) {
      read_row(words);
    } else {
      read_preamble(words);
    }
  }

  // "#  Rank  0 Group  0 Pid 112372 on host device  0 [0x00] A100-SXM4-40GB"
  void read_rank(const Words& words) {
    const auto group = parse_number<std::uint16_t>(word_at(words, position(words, "Group") + 1)).value_or(0);
    if (word_at(words, 2) == "0" && group == 0) next_.hosts.clear();
    next_.groups = std::max<std::size_t>(next_.groups, group + 1);
    if (group == 0) next_.hosts.emplace_back(word_at(words, position(words, "on") + 1));
    const std::size_t name = std::min(position(words, "device") + 3, words.size());
    if (next_.device.empty()) next_.device = join({words.begin() + static_cast<Index>(name), words.end()}, " ");
  }

  void read_preamble(const Words& words) {
    if (word_at(words, 1) == "Rank" && position(words, "Pid") < words.size()) read_rank(words);
    const std::size_t nccl = position(words, "NCCL");
    if (word_at(words, nccl + 1) == "version") next_.nccl_version = split(word_at(words, nccl + 2), '+').front();
    if (in_table_ || position(words, "concluded:") < words.size()) return;
    for (const std::string_view word : words) {
      const std::string_view program = split(word, '/').back();
      if (program.ends_with("_perf") || program.ends_with("_perf_mpi")) next_.program = program;
    }
  }

  void start_table(const Words& header) {
    require_footer();
    if (next_.hosts.empty()) refuse("no list of ranks (\"# Using devices\") comes before this table");
    const std::size_t first = position(header, "algbw");
    in_place_offset_ = position(header, "algbw", first + 1) - first;
    has_root_ = position(header, "root") < header.size();
    counts_wrong_ = position(header, "#wrong") < header.size();
    if (position(header, "cputime") < header.size()) refuse("its times are the host's, from nccl-tests' flag -C");
    next_.has_redop = position(header, "redop") < header.size();
    tables_.push_back(std::exchange(next_, {}));
    in_table_ = true;
  }

  void read_row(const Words& words) {
    NcclRow row{*parse_number<Index>(words[0]), *parse_number<Index>(words[1]), std::string(word_at(words, 2))};
    std::size_t next = 3;
    if (!parse_number<double>(word_at(words, next))) row.redop = word_at(words, next++);
    if (has_root_) row.root = parse_number<int>(word_at(words, next++)).value_or(-1);
    for (NcclRow::Timing& timing : row.runs) {
      const auto time = figure(word_at(words, next));
      const auto algbw = figure(word_at(words, next + 1));
      const auto busbw = figure(word_at(words, next + 2));
      if (row.size > 0 && (time.value_or(0) == 0 || !algbw || !busbw)) {
        refuse<CutOff>(
            "this row of nccl-tests is cut off, or other output has landed in it (NCCL_DEBUG_FILE keeps that out)");
      }
      timing = {time.value_or(0), algbw.value_or(0), busbw.value_or(0), figure(word_at(words, next + 3))};
      if (timing.wrong && !counts_wrong_) timing.wrong = 0;
      next += in_place_offset_;
    }
    if (row.size > 0) tables_.back().rows.push_back(std::move(row));
  }

  void require_footer() const {
    if (in_table_) refuse<CutOff>("the table of nccl-tests is cut off: it has no \"Out of bounds values\" line");
  }

  template <class Error = UsageError>
  [[noreturn]] void refuse(std::string_view cause) const {
    throw Error(fmt::format("line {}: {}", line_number_, cause));
  }

  std::vector<NcclTable> tables_;
  NcclTable next_;
  std::string unfinished_line_;
  std::size_t line_number_ = 0;
  std::size_t in_place_offset_ = 0;  // in columns
  bool in_table_ = false;
  bool has_root_ = false;
  bool counts_wrong_ = false;
};

}  // namespace

std::vector<NcclTable> read_nccl_tables(const std::string& text) {
  if (text.find("busbw") == std::string::npos) return {};
  LogReader reader;
  for (const std::string_view line : split(text, '\n')) reader.read(line);
  return reader.finish();
}

}  // namespace layerbench::report
