#pragma once

#include <atomic>
#include <cstdio>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "common/results/formats.h"
#include "common/results/output_file.h"
#include "common/results/save_pacing.h"
#include "common/results/table.h"

namespace layerbench {

struct OutputSettings {
  Format display_format = Format::console;
  bool display_aggregates_only = false;
  std::string file;  // none if empty
  Format file_format = Format::json;
  bool file_aggregates_only = false;
  Table::Style style;
};

// Collects a run's rows, adds their aggregates, and shows and saves them. Any thread may call it.
class Recorder {
 public:
  // Throws UsageError if the file can't be written. Without a view, a console gets the plain table. The display may be
  // null.
  Recorder(Context context, OutputSettings settings, std::FILE* display, std::unique_ptr<View> view = nullptr);

  // After a restart, the first rows that are added have been shown already.
  void start(std::optional<std::size_t> rows_shown = std::nullopt);
  void set_ceilings(const std::map<std::string, double>& ceilings, const Context::Texts& caveats);
  void add(const Row& row);

  // Writes what there is, once; later rows are dropped. Throws if the file or the display can't take it.
  void finish(bool complete, const std::optional<Row>& last = std::nullopt);

  // Whether a regular file is still to be finished. Unlike a pipe or a terminal, it is worth waiting for.
  bool owes_a_save() const { return owes_a_save_; }

  // By case: its only row, the median of its repetitions, or the row that says why it has no time.
  std::vector<Row> conclusions();

  // All that has been added, for a restart; and as the result file has it.
  std::pair<Context, std::vector<Row>> contents();
  std::string json();

  // Text that follows the rows: on the display if that is a console, else on standard error.
  void append(const std::string& text);

 private:
  std::string keep(const Row& row);  // returns its lines on the console
  std::vector<Row> rows(bool aggregates_only) const;
  std::string render(Format format, const std::vector<Row>& rows) const;
  void show(const std::string& text);
  void save() const;
  void save_timeline(const Row& row) const;
  void save_if_due();

  std::mutex mutex_;
  Context context_;
  OutputSettings settings_;
  std::FILE* display_;
  std::unique_ptr<View> view_;
  std::optional<OutputFile> file_;
  std::map<std::size_t, std::vector<Row>> rows_by_case_;
  SavePacing pacing_;
  std::size_t rows_kept_ = 0;
  std::size_t rows_shown_before_ = 0;
  bool finished_ = false;
  std::atomic<bool> owes_a_save_ = false;
};

}  // namespace layerbench
