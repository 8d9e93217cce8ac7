#include "trainer/data/scan.h"

#include <algorithm>
#include <future>

#include "trainer/data/example_reader.h"

namespace lockstep::data {
namespace {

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

ScanResult scan(const config::Job& job, const Copies& copies, const ScanOptions& options,
                const BlockWork& work) {
  const Schema schema(job, Labels::kRequired);
  const config::Data& settings = job.data();
  ScanResult result;
  const auto read = [&](const std::string& path, const Splitter& split) {
    ExampleReader reader(schema, path, RowReader::Purpose::kTraining);
    scan_file(reader, split, options, work);
    std::ranges::copy(reader.warnings(), std::back_inserter(result.warnings));
  };

  if (settings.has_valid()) {
    read(settings.valid(), [&](std::span<Example> examples) {
      for (Example& example : examples) example.is_for_validation = true;
      const auto is_copy = [&](const Example& example) {
        return !copies.in_both().empty() && is_in_both(copies, key_of(schema, example));
      };
      return examples.size() - std::ranges::remove_if(examples, is_copy).size();
    });
  }
  Holdout holdout(job, schema, copies);
  std::vector<bool> unwanted;
  std::vector<bool>& picks = options.picks != nullptr ? *options.picks : unwanted;
  const bool are_known = !picks.empty();
  size_t row = 0;
  read(settings.train(), [&](std::span<Example> examples) {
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
