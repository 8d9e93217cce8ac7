#include "trainer/init/sample.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <random>
#include <unordered_set>

#include "base/hash.h"
#include "base/text.h"
#include "base/wording.h"
#include "trainer/data/formats/byte_reader.h"
#include "trainer/data/numbers.h"
#include "trainer/data/schema.h"
#include "trainer/data/tokenizer.h"
#include "trainer/init/config_text.h"

namespace lockstep::init {
namespace {

using Position = data::RowReader::Position;

constexpr uint64_t kStretchBytes = uint64_t{128} << 10;
/// Gzip data is taken to unpack to so many times its size, and to be so many times faster to pass
/// over than to read as rows.
constexpr uint64_t kGzipRatio = 4;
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
      if (total() == 0 && size > 0) is_gzipped_ = data::ByteReader(name).is_gzipped();
      starts_.push_back(total() + size);
    }
  }

  uint64_t total() const { return starts_.back(); }
  bool is_gzipped() const { return is_gzipped_; }
  uint64_t offset_of(Position position) const { return starts_[position.part] + position.offset; }

  /// Each part is taken to end at the share `reach` of its size.
  Position position_at(uint64_t offset, double reach) const {
    const auto start = std::ranges::upper_bound(starts_, offset) - 1;
    return {static_cast<int>(start - starts_.begin()),
            static_cast<uint64_t>(static_cast<double>(offset - *start) * reach)};
  }

 private:
  std::vector<uint64_t> starts_ = {0};
  bool is_gzipped_ = false;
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

struct NumberedRow {
  int64_t index;
  std::vector<data::Cell> cells;
};

/// Empty items stay in a longer list, where they are missing numbers.
void tidy(data::Cell& cell) {
  for (std::string& value : cell) value = std::string(trim(value));
  if (cell.size() == 1 && cell[0].empty()) cell.clear();
}

/// A corpus may be a single line. Its start, in whole characters, stands for the rest.
std::string_view start_of(std::string_view text) {
  size_t size = std::min<size_t>(text.size(), 1 << 16);
  while (size < text.size() && (text[size] & 0xC0) == 0x80) ++size;
  return text.substr(0, size);
}

bool lacks_label(const data::Schema& schema, const data::Example& example) {
  if (!schema.has_label()) return false;
  const std::string_view label = schema.label(example);
  return schema.task() == config::Task::kRegression ? data::is_missing(label) : label.empty();
}

Rehearsal rehearse(const config::Job& job, uint64_t most_bytes) {
  constexpr size_t kMostCounted = 100'000;
  const data::Schema schema(job, data::Labels::kRequired);
  // Told of no label, the reader leaves it to us to tell an unlabelled row from a malformed one.
  config::Data settings = job.data();
  settings.set_label("");
  data::RowReader reader(settings, settings.train(), schema.columns(),
                         data::RowReader::Purpose::kTraining);

  Rehearsal found;
  data::Example example;
  std::string label_before;
  size_t label_changes = 0;
  found.coverage = read_spread(reader, most_bytes, [&](const data::Row& row) {
    example.row = row;
    if (row.problem.empty() && lacks_label(schema, example)) {
      ++found.unlabelled_rows;
      return;
    }
    schema.interpret(example);
    if (!example.row.problem.empty()) {
      if (found.malformed_rows++ > 0) return;
      found.first_problem =
          data::error_at(reader.parts()[row.part], row.line, example.row.problem).what();
      return;
    }
    ++found.sound_rows;
    const std::string label(schema.task() == config::Task::kRegression ? ""
                                                                       : schema.label(example));
    if (found.labels.size() < kMostCounted || found.labels.contains(label)) ++found.labels[label];
    label_changes += std::exchange(label_before, label) != label ? 1 : 0;
  });
  found.is_sorted = label_changes <= found.labels.size();
  return found;
}

/// Extra cells are joined to text, or else dropped if they lie under the header's empty cells. That
/// is kept if it mends rows, and does not make labels of what was pushed into the label's column.
void mend_extra_cells(const Layout& layout, uint64_t most_bytes, Rehearsal& found,
                      Proposal& proposal) {
  const config::Data& settings = proposal.job.data();
  const bool has_text = std::ranges::any_of(settings.feature(), &config::Feature::has_text);
  if (!layout.delimiter || found.malformed_rows == 0 || settings.has_extra_cells() ||
      (!has_text && !layout.has_spare_columns)) {
    return;
  }
  config::Job lenient = proposal.job;
  lenient.mutable_data()->set_extra_cells(has_text ? config::Data::JOIN : config::Data::IGNORE);
  Rehearsal tried = rehearse(lenient, most_bytes);
  const int64_t mended = tried.sound_rows - found.sound_rows;
  if (mended <= 0 || 4 * (std::ssize(tried.labels) - std::ssize(found.labels)) > mended) return;
  proposal.job = std::move(lenient);
  found = std::move(tried);
  proposal.tell("data.extra_cells",
                fmt::format("{}{} with more cells than there are columns; the extra ones are {}.",
                            found.coverage.is_whole() ? "" : "About ",
                            counted(found.coverage.scaled(mended), "row"),
                            has_text ? "joined to the text" : "ignored"));
}

void allow_bad_rows(const Rehearsal& found, Proposal& proposal) {
  config::Data& settings = *proposal.job.mutable_data();
  const Coverage& coverage = found.coverage;
  const int64_t bad_rows = coverage.scaled(found.unlabelled_rows + found.malformed_rows);
  if (!settings.has_max_bad_rows()) {
    if (4 * found.malformed_rows > std::max<int64_t>(found.sound_rows + found.unlabelled_rows, 4)) {
      throw InputError(
          "{} of {} are malformed; the first is {}", found.malformed_rows,
          counted(found.sound_rows + found.unlabelled_rows + found.malformed_rows, "row"),
          found.first_problem);
    }
    if (!coverage.is_whole()) {
      settings.set_max_bad_rows(2 * bad_rows + coverage.scaled(10));
      proposal.explain("data.max_bad_rows", "Leaves room for malformed rows among those not read.");
    } else if (bad_rows > 0) {
      settings.set_max_bad_rows(bad_rows);
    }
  }
  const auto about = [&](int64_t rows) {
    return (coverage.is_whole() ? "" : "about ") + counted(coverage.scaled(rows), "row");
  };
  if (found.unlabelled_rows > 0) {
    proposal.tell("data.max_bad_rows",
                  fmt::format("Skips {} without a label.", about(found.unlabelled_rows)));
  }
  if (found.malformed_rows > 0) {
    proposal.warn("data.max_bad_rows",
                  fmt::format("Skips {} that cannot be read.", about(found.malformed_rows)),
                  "The first is " + found.first_problem);
  }
}

}  // namespace

Coverage read_spread(data::RowReader& reader, uint64_t most_bytes,
                     const std::function<void(data::Row&)>& visit) {
  const Parts parts(reader.parts());
  const uint64_t total = parts.total();
  const auto share_of_total = [&](uint64_t bytes) {
    return std::min(static_cast<double>(bytes) / static_cast<double>(total), 1.0);
  };
  const uint64_t budget =
      std::max(most_bytes / (parts.is_gzipped() ? kGzipRatio : 1), 2 * kStretchBytes);
  const uint64_t stretches = total <= budget ? 1 : budget / kStretchBytes;
  const double reach = parts.is_gzipped() ? share_of_total(kSkipSpeed * budget) : 1;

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
    bytes_read += progress();
  }
  if (bytes_read >= total) return {};
  const double share = share_of_total(std::max<uint64_t>(bytes_read, 1));
  return {.scale = 1 / share, .reach = stretches == 1 ? share : reach};
}

void Sample::keep_rows_with(size_t column) {
  const std::vector<data::Cell> deciding = columns.at(column).cells;
  for (SampledColumn& other : columns) {
    std::vector<data::Cell> kept;
    for (size_t row = 0; row < deciding.size(); ++row) {
      if (!deciding[row].empty()) kept.push_back(std::move(other.cells[row]));
    }
    other.cells = std::move(kept);
  }
}

Sample take_sample(const config::Data& settings, const std::vector<std::string>& columns,
                   uint64_t most_bytes) {
  constexpr size_t kMostCells = 1'000'000;
  const size_t capacity = std::clamp<size_t>(kMostCells / columns.size(), 200, 20'000);

  // No label has been chosen yet, so the reader must not miss one.
  config::Data unlabelled = settings;
  unlabelled.set_label("");
  data::RowReader reader(unlabelled, settings.train(), columns,
                         data::RowReader::Purpose::kTraining);
  std::vector<NumberedRow> reservoir;
  std::mt19937_64 random(1);
  int64_t sound_rows = 0;
  std::string first_problem;
  const Coverage coverage = read_spread(reader, most_bytes, [&](const data::Row& row) {
    if (!row.problem.empty()) {
      if (!first_problem.empty()) return;
      first_problem = data::error_at(reader.parts()[row.part], row.line, row.problem).what();
    } else if (const int64_t index = sound_rows++; reservoir.size() < capacity) {
      reservoir.push_back({index, row.cells});
    } else if (const uint64_t slot = random() % sound_rows; slot < capacity) {
      reservoir[slot] = {index, row.cells};
    }
  });
  if (!first_problem.empty() && reservoir.empty()) throw InputError("{}", first_problem);
  if (reservoir.empty()) throw InputError("{} has no row of data", settings.train());

  std::ranges::sort(reservoir, {}, &NumberedRow::index);
  Sample sample{.scale = coverage.scale * static_cast<double>(sound_rows) /
                         static_cast<double>(reservoir.size())};
  for (size_t i = 0; i < columns.size(); ++i) {
    SampledColumn& column = sample.columns.emplace_back(columns[i]);
    for (NumberedRow& row : reservoir) tidy(column.cells.emplace_back(std::move(row.cells[i])));
  }
  return sample;
}

TokenCensus count_tokens(const Sample& sample, std::span<const size_t> columns) {
  constexpr size_t kMostRemembered = 1 << 20;
  TokenCensus census;
  std::unordered_set<uint64_t> ngrams;
  std::vector<std::string> tokens;
  for (const size_t column : columns) {
    for (const data::Cell& cell : sample.columns[column].cells) {
      for (const std::string& value : cell) {
        if (value.empty()) continue;
        const std::string_view start = start_of(value);
        census.is_prepared |= start.find(data::kUnknownToken) != std::string_view::npos;
        tokens.clear();
        data::split_words(start, [&](std::string_view token) {
          tokens.emplace_back(token);
          return true;
        });
        const int64_t count = std::ssize(tokens) * std::ssize(value) / std::ssize(start);
        census.tokens += count;
        census.longest = std::max(census.longest, count);
        if (ngrams.size() >= kMostRemembered) continue;
        const auto remember = [&](std::string_view token) { ngrams.insert(hash(token)); };
        std::ranges::for_each(tokens, remember);
        data::for_each_ngram(tokens, 2, remember);
      }
    }
  }
  census.tokens = std::llround(static_cast<double>(census.tokens) * sample.scale);
  census.ngrams = extrapolate_distinct(std::ssize(ngrams), sample.scale);
  return census;
}

int64_t extrapolate_distinct(int64_t seen, double scale) {
  // By Heaps' law, a vocabulary grows with a power of the text's length that is below one.
  return std::llround(static_cast<double>(seen) * std::pow(scale, 0.7));
}

Rehearsal rehearse_and_mend(const Layout& layout, uint64_t most_bytes, Proposal& proposal) {
  Rehearsal found = rehearse(proposal.job, most_bytes);
  mend_extra_cells(layout, most_bytes, found, proposal);
  allow_bad_rows(found, proposal);
  if (found.sound_rows == 0) {
    throw InputError("{} has no usable row{}", proposal.job.data().train(),
                     found.first_problem.empty() ? "" : "; the first is " + found.first_problem);
  }
  return found;
}

}  // namespace lockstep::init
