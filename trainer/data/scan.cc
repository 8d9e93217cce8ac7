#include "trainer/data/scan.h"

#include <algorithm>
#include <future>

#include "base/text.h"
#include "trainer/data/numbers.h"

namespace lockstep::data {
namespace {

std::vector<std::string> joined(std::vector<std::string> first,
                                const std::vector<std::string>& more) {
  first.insert(first.end(), more.begin(), more.end());
  return first;
}

constexpr size_t kMostBlockRows = 1024;
constexpr size_t kMostBlockBytes = size_t{2} << 20;

/// The memory that a row holds, which may be left from a longer one.
size_t held_bytes(const Row& row) {
  size_t bytes = 0;
  for (const Cell& cell : row.cells) {
    bytes += cell.capacity() * sizeof(std::string);
    for (const std::string& value : cell) bytes += value.capacity();
  }
  return bytes;
}

struct BlockInFlight {
  /// Reused, with the capacity of its strings.
  std::vector<Example> storage;
  size_t rows = 0;
  size_t bytes = 0;
  Block block;
  /// Last, so that it is waited for before the rest goes.
  std::future<std::function<void()>> result;
};

/// Marks the examples that are for validation, and returns how many are of use, which come first.
using Splitter = std::function<size_t(std::span<Example>)>;

void scan_file(ExampleReader& reader, const Splitter& split, const ScanOptions& options,
               const BlockWork& work) {
  std::vector<BlockInFlight> ring(options.threads + 1);
  const auto collect = [&](BlockInFlight& slot) {
    if (!slot.result.valid()) return;
    slot.result.get()();
    options.on_progress();
    // A block ends with the row that fills it. If that were kept, every place in the block would
    // come to hold as much as the longest row.
    if (slot.bytes >= kMostBlockBytes) slot.storage[slot.rows - 1] = {};
  };
  size_t turn = 0;
  for (bool more = true; more; ++turn) {
    BlockInFlight& slot = ring[turn % ring.size()];
    collect(slot);
    slot.storage.resize(kMostBlockRows);
    size_t rows = 0;
    for (slot.bytes = 0; rows < kMostBlockRows && slot.bytes < kMostBlockBytes; ++rows) {
      Example& example = slot.storage[rows];
      more = reader.next(example);
      if (!more) break;
      slot.bytes += held_bytes(example.row);
    }
    slot.rows = rows;
    slot.block.examples = std::span(slot.storage).first(split(std::span(slot.storage).first(rows)));
    if (slot.block.parts.empty()) slot.block.parts = reader.parts();
    slot.result = std::async(std::launch::async, std::cref(work), std::cref(slot.block));
  }
  for (size_t i = 0; i < ring.size(); ++i) collect(ring[(turn + i) % ring.size()]);
}

}  // namespace

ExampleReader::ExampleReader(const Schema& schema, const std::string& path,
                             RowReader::Purpose purpose,
                             const std::vector<std::string>& more_columns,
                             const RowReader::Adapter& adapt)
    : schema_(schema),
      purpose_(purpose),
      rows_(schema.settings(), path, joined(schema.columns(), more_columns), purpose, adapt),
      skips_totals_(purpose == RowReader::Purpose::kTraining && !schema.settings().keep_totals() &&
                    schema.has_label() &&
                    (format() == config::Data::CSV || format() == config::Data::TSV)) {
  if (format() != config::Data::TEXT || schema.task() != config::Task::kNextToken) return;
  if (schema.subwords(0) == nullptr || schema.has_prompts()) return;
  // Finding a cut is work for this one thread, but whole passages are held out.
  passages_.emplace(schema.subwords(0)->tokenizer(),
                    schema.settings().has_valid_fraction() ? 512 : 8192);
}

bool ExampleReader::next(Example& example) {
  Row& row = example.row;
  while (next_row(row)) {
    bool is_ambiguous = false;
    try {
      schema_.interpret(example);
    } catch (const AmbiguousCell& error) {
      row.problem = error.what();
      is_ambiguous = true;
    }
    if (skips_totals_ && is_totals(example)) continue;
    if (row.problem.empty()) return true;

    const std::string problem = error_at(parts()[row.part], row.line, row.problem).what();
    if (is_ambiguous) throw InputError("{}", problem);
    if (bad_rows_++ == 0) first_problem_ = problem;
    const int64_t allowed = schema_.settings().max_bad_rows();
    if (allowed == 0) throw InputError("{} (data.max_bad_rows skips such rows)", problem);
    if (bad_rows_ > allowed) {
      throw InputError("{}. That is more than data.max_bad_rows, {}; the first was {}", problem,
                       allowed, first_problem_);
    }
    if (purpose_ == RowReader::Purpose::kPrediction) return true;
  }
  end_table();
  return false;
}

bool ExampleReader::next_row(Row& row) {
  if (passages_) return passages_->next(rows_, row);
  if (!ahead_) return rows_.next(row);
  row = *std::move(ahead_);
  ahead_.reset();
  return true;
}

bool ExampleReader::is_totals(const Example& example) {
  const Row& row = example.row;
  if (row.part != part_) {
    end_table();
    part_ = row.part;
    first_line_ = row.line;
  }
  const auto is_last = [&] {
    if (Row next; rows_.next(next)) ahead_ = std::move(next);
    if (!ahead_ || ahead_->part != row.part) return true;
    // A footnote has too few cells, or none for the label.
    return !ahead_->problem.empty() || ahead_->cells[0] == Cell{""};
  };
  if (!totals_.sums_up_others(schema_, example, std::cref(is_last))) {
    return false;
  }
  if (totals_rows_++ == 0) first_totals_ = place_in_file(parts()[row.part], row.line);
  return true;
}

void ExampleReader::end_table() {
  if (!std::exchange(totals_, {}).came_first()) return;
  throw error_at(parts()[part_], first_line_,
                 "the first row holds the totals of the others; remove it, or if it is a row like "
                 "them, set data.keep_totals");
}

std::vector<std::string> ExampleReader::warnings() const {
  std::vector<std::string> all = rows_.warnings();
  if (totals_rows_ > 0) {
    all.push_back(fmt::format("left out {} of totals, the first at {}; data.keep_totals keeps them",
                              counted(totals_rows_, "row"), first_totals_));
  }
  if (bad_rows_ > 0) {
    all.push_back(fmt::format("skipped {}; the first is {}", counted(bad_rows_, "malformed row"),
                              first_problem_));
  }
  return all;
}

ScanResult scan(const Schema& schema, const Copies& copies, const ScanOptions& options,
                const BlockWork& work) {
  const config::Data& settings = schema.settings();
  ScanResult result;
  const auto read = [&](const Schema& columns, const std::string& path, const Splitter& split) {
    ExampleReader reader(columns, path, RowReader::Purpose::kTraining);
    scan_file(reader, split, options, work);
    std::ranges::copy(reader.warnings(), std::back_inserter(result.warnings));
  };

  if (settings.has_valid()) {
    read(schema, settings.valid(), [&](std::span<Example> examples) {
      for (Example& example : examples) example.is_for_validation = true;
      const auto is_copy = [&](const Example& example) {
        return !copies.in_both().empty() && is_in_both(copies, key_of(schema, example));
      };
      return examples.size() - std::ranges::remove_if(examples, is_copy).size();
    });
  }
  Holdout holdout(schema.job(), schema, copies);
  std::vector<bool> unwanted;
  std::vector<bool>& picks = options.picks != nullptr ? *options.picks : unwanted;
  const bool are_known = !picks.empty();
  size_t row = 0;
  read(schema.with_weights(), settings.train(), [&](std::span<Example> examples) {
    if (!settings.has_valid_fraction()) return examples.size();
    if (!are_known) holdout.pick(examples);
    for (Example& example : examples) {
      if (!are_known) picks.push_back(example.is_for_validation);
      example.is_for_validation = row < picks.size() && picks[row];
      ++row;
    }
    return examples.size();
  });
  result.dominant_keys = holdout.dominant_keys();
  return result;
}

}  // namespace lockstep::data
