#include "common/results/recorder.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "common/base/terminal.h"

namespace layerbench {

Recorder::Recorder(Context context, OutputSettings settings, std::FILE* display, std::unique_ptr<View> view)
    : context_(std::move(context)),
      settings_(std::move(settings)),
      display_(display),
      view_(view ? std::move(view) : std::make_unique<Table>(context_, settings_.style)) {
  if (!settings_.file.empty()) file_.emplace(settings_.file);
  owes_a_save_ = file_ && file_->can_be_replaced();
}

void Recorder::start(std::optional<std::size_t> rows_shown) {
  std::unique_lock lock(mutex_);
  rows_shown_before_ = rows_shown.value_or(0);
  if (rows_shown) return;
  save_if_due();  // an earlier run's file must not stand for this one if it dies
  const std::string header = view_->header(context_);
  lock.unlock();
  if (settings_.display_format == Format::console) show(header);
}

void Recorder::set_ceilings(const std::map<std::string, double>& ceilings, const Context::Texts& caveats) {
  const std::lock_guard lock(mutex_);
  for (const auto& [name, rate] : ceilings) {
    context_.ceilings[name] = rate;
    context_.ceiling_caveats.erase(name);
  }
  context_.ceiling_caveats.insert(caveats.begin(), caveats.end());
}

void Recorder::add(const Row& row) {
  std::unique_lock lock(mutex_);
  if (finished_) return;
  const std::string lines = keep(row);
  if (rows_kept_ <= rows_shown_before_) return;
  save_if_due();
  lock.unlock();  // the display may block, and the file must still be finished
  if (settings_.display_format == Format::console) show(lines);
}

std::string Recorder::keep(const Row& row) {
  ++rows_kept_;
  std::vector<Row>& rows = rows_by_case_[row.case_index];
  rows.push_back(row);
  if (!row.timeline.empty()) save_timeline(row);

  const bool gets_aggregates = context_.repetitions > 1 && row.status == Row::Status::measured;
  std::string lines = gets_aggregates && settings_.display_aggregates_only ? "" : view_->line(row);
  if (gets_aggregates && std::ssize(rows) == context_.repetitions) {
    for (Row& aggregate : aggregates_of(rows)) lines += view_->line(rows.emplace_back(std::move(aggregate)));
  }
  return lines;
}

void Recorder::finish(bool complete, const std::optional<Row>& last) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(finished_, true)) return;
  context_.complete = complete;
  const std::string lines = last ? keep(*last) : "";

  // The file comes first, as a closed pipe on the display ends the process. If it fails, the display still gets all.
  std::exception_ptr failure;
  try {
    if (file_) save();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  owes_a_save_ = false;
  show(settings_.display_format == Format::console
           ? lines + view_->footer(context_, rows(false))
           : render(settings_.display_format, rows(settings_.display_aggregates_only)));
  if (failure) std::rethrow_exception(failure);
  if (display_ != nullptr && std::ferror(display_) != 0)
    throw std::runtime_error("can't write the results to standard output");
}

std::vector<Row> Recorder::conclusions() {
  const std::lock_guard lock(mutex_);
  std::vector<Row> chosen;
  for (const auto& [index, rows] : rows_by_case_) {
    const auto median =
        std::find_if(rows.begin(), rows.end(), [](const Row& row) { return row.aggregate == "median"; });
    chosen.push_back(median == rows.end() ? rows.back() : *median);
  }
  return chosen;
}

std::pair<Context, std::vector<Row>> Recorder::contents() {
  const std::lock_guard lock(mutex_);
  std::vector<Row> added = rows(false);
  std::erase_if(added, [](const Row& row) { return !row.aggregate.empty(); });
  return {context_, added};
}

std::string Recorder::json() {
  const std::lock_guard lock(mutex_);
  return render(Format::json, rows(settings_.file_aggregates_only));
}

void Recorder::append(const std::string& text) {
  const std::lock_guard lock(mutex_);
  if (settings_.display_format == Format::console) return show(text);
  std::fputs(text.c_str(), stderr);
}

std::vector<Row> Recorder::rows(bool aggregates_only) const {
  std::vector<Row> all;
  for (const auto& [index, rows] : rows_by_case_) {
    // A case that was cut short has no aggregates, and so keeps its repetitions.
    const bool drop_repetitions = aggregates_only && !rows.back().aggregate.empty();
    all.insert(all.end(), rows.begin() + (drop_repetitions ? context_.repetitions : 0), rows.end());
  }
  return all;
}

std::string Recorder::render(Format format, const std::vector<Row>& rows) const {
  if (format == Format::json) return to_json(context_, rows, settings_.style.unit);
  if (format == Format::csv) return to_csv(rows, settings_.style.unit);
  Table::Style style = settings_.style;
  style.color = false;
  Table table(context_, style);
  std::string text = table.header(context_);
  for (const Row& row : rows) text += table.line(row);
  return text + table.footer(context_, rows);
}

void Recorder::show(const std::string& text) {
  if (display_ == nullptr) return;
  std::fputs(text.c_str(), display_);
  std::fflush(display_);
}

void Recorder::save() const { file_->write(render(settings_.file_format, rows(settings_.file_aggregates_only))); }

// Beside the result file, or else in the working folder.
void Recorder::save_timeline(const Row& row) const {
  std::string name = row.run_name.substr(0, row.run_name.rfind('/'));
  std::replace(name.begin(), name.end(), '/', ',');
  std::replace(name.begin(), name.end(), ':', '=');
  const std::filesystem::path beside = file_ && file_->can_be_replaced() ? settings_.file : "";
  const std::string path = beside.parent_path() / (name + ".trace.json");
  try {
    OutputFile(path).write(row.timeline);
  } catch (const std::runtime_error& error) {
    print_note(fmt::format("no timeline: {}", error.what()));
  }
}

void Recorder::save_if_due() {
  const auto began = SavePacing::Clock::now();
  if (!file_ || !file_->can_be_replaced() || !pacing_.is_due(began, rows_kept_)) return;
  try {
    save();
    pacing_.saved(began, SavePacing::Clock::now() - began, rows_kept_);
  } catch (const std::runtime_error& error) {
    print_note(fmt::format("{}; trying again at the end", error.what()));
    pacing_.give_up();
  }
}

}  // namespace layerbench
