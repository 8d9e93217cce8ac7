#include "trainer/init/sample.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <random>
#include <unordered_set>

#include "base/text.h"
#include "trainer/data/formats/byte_reader.h"
#include "trainer/data/labels.h"
#include "trainer/data/numbers.h"
#include "trainer/data/split.h"
#include "trainer/data/totals.h"

namespace lockstep::init {
namespace {

using Position = data::RowReader::Position;

constexpr uint64_t kStretchBytes = uint64_t{128} << 10;
/// Packed data is taken to unpack to so many times its size, and to be so many times faster to pass
/// over than to read as rows.
constexpr uint64_t kPackingRatio = 4;
constexpr uint64_t kSkipSpeed = 16;
/// These bound time and memory for data that unpacks to far more.
constexpr int64_t kMostRowsRead = 8'000'000;
constexpr uint64_t kMostTextRead = uint64_t{128} << 20;

uint64_t text_bytes(const data::Row& row) {
  uint64_t bytes = 0;
  for (const data::Cell& cell : row.cells) {
    for (const std::string& value : cell) bytes += value.size();
  }
  return bytes;
}

/// The parts of an input, laid end to end.
class Parts {
 public:
  explicit Parts(const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      const uint64_t size = std::filesystem::file_size(name);
      if (total() == 0 && size > 0) is_packed_ = data::ByteReader(name).is_packed();
      starts_.push_back(total() + size);
    }
  }

  uint64_t total() const { return starts_.back(); }
  bool is_packed() const { return is_packed_; }
  uint64_t offset_of(Position position) const { return starts_[position.part] + position.offset; }

  /// Each part is taken to end at the share `reach` of its size.
  Position position_at(uint64_t offset, double reach) const {
    const auto start = std::ranges::upper_bound(starts_, offset) - 1;
    return {static_cast<int>(start - starts_.begin()),
            static_cast<uint64_t>(static_cast<double>(offset - *start) * reach)};
  }

 private:
  std::vector<uint64_t> starts_ = {0};
  bool is_packed_ = false;
};

/// After a skip, passes over rows until several in a row are sound, which the lines inside a quoted
/// cell hardly are.
void find_row_start(data::RowReader& reader, data::Row& row) {
  constexpr int kSoundRows = 4;
  constexpr int kMostPassed = 200;
  const int part = reader.position().part;
  for (int passed = 0, sound = 0; sound < kSoundRows && passed < kMostPassed; ++passed) {
    try {
      if (!reader.next(row)) return;
      sound = row.problem.empty() ? sound + 1 : 0;
    } catch (const InputError&) {
      // The quote that closes the torn cell looks like one that opens a cell and never ends.
      if (reader.position().part != part) throw;
      sound = 0;
    }
  }
}

/// A reader that leaves it to us to tell an unlabelled row from a malformed one.
config::Data without_label(config::Data settings) {
  settings.set_label("");
  return settings;
}

/// Empty items stay in a longer list, where they are missing numbers.
data::Cell tidied(data::Cell cell, const config::Data& settings) {
  if (cell.size() == 1 && settings.read_lists() && settings.format() != config::Data::TEXT) {
    if (std::optional<data::Cell> list = data::as_list(cell[0])) cell = *std::move(list);
  }
  for (std::string& value : cell) value = trim(value);
  if (cell.size() == 1 && cell[0].empty()) cell.clear();
  return cell;
}

void count_labels(std::span<const std::string> labels, TrialRead& found) {
  constexpr size_t kMostLabels = 100'000;
  for (const std::string& label : labels) {
    if (found.labels.size() < kMostLabels || found.labels.contains(label)) ++found.labels[label];
  }
}

TrialRead trial_read(const config::Job& job, const Layout& layout, uint64_t most_bytes) {
  constexpr size_t kFewKeys = 1'000;
  const data::Schema schema = data::Schema(job, data::Labels::kRequired).with_weights();
  const bool has_lists = config::has_label_lists(schema.task());
  const bool is_regression = schema.task() == config::Task::kRegression;
  const config::Data settings = without_label(job.data());
  const bool has_totals = layout.delimiter && schema.has_label() && !settings.keep_totals();
  data::RowReader reader(settings, settings.train(), schema.columns(),
                         data::RowReader::Purpose::kTraining);
  TrialRead found;
  data::Example example;
  data::Totals totals;

  std::string label_before;
  std::unordered_set<uint64_t> keys;
  const auto count = [&](bool is_last) {
    const data::Row& row = example.row;
    const auto place = [&] { return data::place_in_file(reader.parts()[row.part], row.line); };
    // A word such as "free" among amounts may be a kind of row, so it counts as malformed.
    const bool is_unlabelled = row.problem.empty() && schema.has_label() && !has_lists &&
                               lacks_label(schema.label(example), job) &&
                               data::is_missing_label(schema.label(example));
    try {
      schema.interpret(example);
    } catch (const data::AmbiguousCell& error) {
      throw InputError("{}: {}", place(), error.what());
    }
    if (has_totals && totals.sums_up_others(schema, example, [&] { return is_last; })) return;
    const std::string label(is_regression || has_lists ? "" : schema.label(example));
    if (is_unlabelled) {
      if (!settings.has_exact_labels() && (label == "None" || label == "NA")) {
        throw InputError(
            "{}: the label is {}; add data.exact_labels=true if that is a class, or "
            "data.exact_labels=false if it means that there is none",
            place(), quote(label));
      }
      ++found.unlabelled_rows;
    } else if (row.problem.empty()) {
      ++found.sound_rows;
      count_labels(has_lists ? schema.labels(example) : std::span(&label, 1), found);
      found.label_changes += std::exchange(label_before, label) != label ? 1 : 0;
      if (keys.size() < kFewKeys) keys.insert(data::key_of(schema, example).value_or(row.line));
    } else {
      if (!label.empty()) ++found.lost_labels[label];
      if (found.malformed_rows++ == 0) found.first_problem = place() + ": " + row.problem;
    }
  };
  // A row is counted once the next has shown whether it ends its table.
  found.coverage = read_strided(reader, most_bytes, [&](data::Row& row) {
    const bool ends_table = row.part != example.row.part;
    if (!example.row.cells.empty()) count(ends_table);
    if (ends_table) totals = {};
    std::swap(example.row, row);
  });
  if (!example.row.cells.empty()) count(true);
  // A label with twenty different rows is sure to have one held out.
  found.has_few_keys =
      keys.size() < (schema.has_label() ? std::min(20 * found.labels.size(), kFewKeys) : kFewKeys);
  return found;
}

std::string some_rows(const TrialRead& found, int64_t rows) {
  return (found.coverage.is_whole() ? "" : "about ") + counted(found.coverage.scaled(rows), "row");
}

/// Joining extra cells to the text is kept if it mends rows, and does not make labels of what was
/// pushed into the label's column.
void join_extra_cells(const Layout& layout, uint64_t most_bytes, TrialRead& found,
                      Proposal& proposal) {
  const config::Data& settings = proposal.job.data();
  if (!layout.delimiter || found.malformed_rows == 0 || settings.has_extra_cells() ||
      !settings.feature(0).has_text()) {
    return;
  }
  config::Job lenient = proposal.job;
  lenient.mutable_data()->set_extra_cells(config::Data::JOIN);
  TrialRead tried = trial_read(lenient, layout, most_bytes);
  const int64_t mended = tried.sound_rows - found.sound_rows;
  if (mended <= 0 || 4 * (std::ssize(tried.labels) - std::ssize(found.labels)) > mended) return;
  proposal.job = std::move(lenient);
  found = std::move(tried);
  proposal.tell("data.extra_cells", "Joins to the text the extra cells of {}.",
                some_rows(found, mended));
}

void refuse_lost_kinds(const TrialRead& found) {
  const int64_t rows = found.sound_rows + found.unlabelled_rows + found.malformed_rows;
  const auto lost = std::ranges::find_if(found.lost_labels, [&](const auto& label) {
    const auto kept = found.labels.find(label.first);
    return label.second > (kept == found.labels.end() ? 1 : kept->second);
  });
  const bool has_too_many = found.malformed_rows > most_strays(rows);
  if (!has_too_many && lost == found.lost_labels.end()) return;
  throw InputError(
      "{} of {} are malformed{}; the first is {}. Mend them, or add data.max_bad_rows={} to train "
      "without them",
      found.malformed_rows, counted(rows, "row"),
      has_too_many ? "" : ", among them most with the label " + quote(lost->first),
      found.first_problem, found.coverage.scaled(rows - found.sound_rows));
}

}  // namespace

int64_t most_strays(int64_t rows) {
  // One in 500, but a small file may have up to five.
  return std::max(rows / 500, std::clamp<int64_t>(rows / 20, 1, 5));
}

Coverage read_strided(data::RowReader& reader, uint64_t most_bytes,
                      const std::function<void(data::Row&)>& visit) {
  const Parts parts(reader.parts());
  const uint64_t total = parts.total();
  const auto share_of_total = [&](uint64_t bytes) {
    return std::min(static_cast<double>(bytes) / static_cast<double>(total), 1.0);
  };
  const bool is_dense = parts.is_packed() || reader.format() == config::Data::PARQUET;
  const uint64_t budget = std::max(most_bytes / (is_dense ? kPackingRatio : 1), 2 * kStretchBytes);
  const uint64_t stretches = total <= budget ? 1 : budget / kStretchBytes;
  const double reach = parts.is_packed() ? share_of_total(kSkipSpeed * budget) : 1;

  data::Row row;
  uint64_t bytes_read = 0;
  for (uint64_t i = 0; i < stretches; ++i) {
    const uint64_t target = i == 0 ? 0 : (total - kStretchBytes) / (stretches - 1) * i;
    if (i > 0 && reader.skip_to(parts.position_at(target, reach))) find_row_start(reader, row);
    const uint64_t begin = parts.offset_of(reader.position());
    const auto progress = [&] { return parts.offset_of(reader.position()) - begin; };
    const bool runs_to_end = i + 1 == stretches && reach == 1;
    for (uint64_t rows = 0, text = 0;
         rows < kMostRowsRead / stretches && text < kMostTextRead / stretches &&
         (runs_to_end || progress() < kStretchBytes) && reader.next(row);
         ++rows) {
      text += text_bytes(row);
      visit(row);
    }
    // A parser may have looked ahead before its first row.
    bytes_read += progress() + (i == 0 ? begin : 0);
  }
  if (bytes_read >= total) return {};
  const double share = share_of_total(std::max<uint64_t>(bytes_read, 1));
  return {.scale = 1 / share, .reach = stretches == 1 ? share : reach};
}

void Sample::remove_column(const std::string& name, std::string_view field) {
  std::vector<std::string> names;
  for (const SampledColumn& column : columns) names.push_back(column.name);
  const std::vector<size_t> found = data::ColumnNames(names).find(name);
  if (found.empty())
    throw InputError("{}: there is no column {}; {}", field, quote(name), suggest(name, names));
  columns.erase(columns.begin() + static_cast<int64_t>(found[0]));
}

bool Sample::remove_rows(const std::function<bool(size_t)>& is_removed) {
  std::vector<size_t> kept;
  for (size_t row = 0; row < captions.size(); ++row) {
    if (!is_removed(row)) kept.push_back(row);
  }
  if (kept.size() == captions.size()) return false;
  const auto keep = [&](auto& items) {
    for (size_t i = 0; i < kept.size(); ++i) items[i].swap(items[kept[i]]);
    items.resize(kept.size());
  };
  keep(captions);
  for (SampledColumn& column : columns) keep(column.cells);
  return true;
}

Sample take_sample(const config::Data& settings, const std::vector<std::string>& columns,
                   uint64_t most_bytes) {
  constexpr size_t kMostCells = 1'000'000;
  const size_t capacity = std::clamp<size_t>(kMostCells / columns.size(), 200, 20'000);
  const config::Data unlabelled = without_label(settings);
  data::RowReader reader(unlabelled, settings.train(), columns,
                         data::RowReader::Purpose::kTraining);
  std::vector<std::pair<int64_t, data::Row>> reservoir;
  std::mt19937_64 random(1);
  int64_t sound_rows = 0;
  std::string first_problem;
  const Coverage coverage = read_strided(reader, most_bytes, [&](const data::Row& row) {
    if (!row.problem.empty()) {
      if (!first_problem.empty()) return;
      first_problem = data::error_at(reader.parts()[row.part], row.line, row.problem).what();
    } else if (const int64_t index = sound_rows++; reservoir.size() < capacity) {
      reservoir.emplace_back(index, row);
    } else if (const uint64_t slot = random() % sound_rows; slot < capacity) {
      reservoir[slot] = {index, row};
    }
  });
  if (!first_problem.empty() && reservoir.empty()) throw InputError("{}", first_problem);
  if (reservoir.empty()) throw InputError("{} has no row of data", settings.train());

  std::ranges::sort(reservoir, {}, [](const auto& entry) { return entry.first; });
  Sample sample{.scale = coverage.scale * sound_rows / std::ssize(reservoir)};
  for (const auto& [index, row] : reservoir) sample.captions.push_back(row.caption);
  // Cells are copied, so that those of a column lie together in memory.
  for (size_t i = 0; i < columns.size(); ++i) {
    std::vector<data::Cell>& cells = sample.columns.emplace_back(columns[i]).cells;
    for (const auto& [index, row] : reservoir) cells.push_back(tidied(row.cells[i], settings));
  }
  return sample;
}

bool lacks_label(std::string_view cell, const config::Job& job) {
  if (config::task_of(job) != config::Task::kRegression) {
    return cell.empty() || (!job.data().exact_labels() && data::is_missing_label(cell));
  }
  const bool has_digits = cell.find_first_of("0123456789") != std::string_view::npos;
  return has_digits ? data::is_missing(cell) : !data::as_number(cell, data::Notation::kPoint);
}

TrialRead trial_read_and_mend(const Layout& layout, uint64_t most_bytes, Proposal& proposal) {
  TrialRead found = trial_read(proposal.job, layout, most_bytes);
  join_extra_cells(layout, most_bytes, found, proposal);
  config::Data& settings = *proposal.job.mutable_data();
  const int64_t bad_rows = found.coverage.scaled(found.unlabelled_rows + found.malformed_rows);
  if (settings.max_bad_rows() < bad_rows) refuse_lost_kinds(found);
  if (found.sound_rows == 0) {
    throw InputError("{} has no usable row{}", settings.train(),
                     found.first_problem.empty() ? "" : "; the first is " + found.first_problem);
  }
  if (settings.has_max_bad_rows()) {
    if (found.coverage.is_whole() && settings.max_bad_rows() < bad_rows) {
      throw InputError("{} has {} to skip, which is more than data.max_bad_rows", settings.train(),
                       counted(bad_rows, "row"));
    }
  } else if (!found.coverage.is_whole()) {
    // The rows that were read can easily be ten short of their share.
    settings.set_max_bad_rows(2 * bad_rows + found.coverage.scaled(10));
    proposal.explain("data.max_bad_rows", "Leaves room for malformed rows among those not read.");
  } else if (bad_rows > 0) {
    settings.set_max_bad_rows(bad_rows);
  }
  if (found.unlabelled_rows > 0) {
    proposal.tell("data.max_bad_rows", "Skips {} without a label.",
                  some_rows(found, found.unlabelled_rows));
  }
  if (found.malformed_rows > 0) {
    proposal.warn("data.max_bad_rows",
                  "Skips " + some_rows(found, found.malformed_rows) + " that cannot be read.",
                  "The first is " + found.first_problem);
  }
  return found;
}

}  // namespace lockstep::init
