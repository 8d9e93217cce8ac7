#include "trainer/data/scan.h"

#include <algorithm>
#include <future>

#include "trainer/data/example_reader.h"
#include "trainer/data/holdout.h"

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
  size_t bytes = 0;
  Block block;
  /// Last, so that it is waited for before the rest goes.
  std::future<std::function<void()>> result;
};

void scan_file(ExampleReader& reader, const std::function<bool(const Example&)>& is_for_validation,
               const ScanOptions& options, const BlockWork& work) {
  std::vector<BlockInFlight> ring(options.threads + 1);
  const auto collect = [&](BlockInFlight& slot) {
    if (!slot.result.valid()) return;
    slot.result.get()();
    options.on_progress();
    // A block ends with the row that fills it. If that were kept, every place in the block would
    // come to hold as much as the longest row.
    if (slot.bytes >= kMostBlockBytes) slot.storage[slot.block.examples.size() - 1] = {};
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
      example.is_for_validation = is_for_validation(example);
      slot.bytes += held_bytes(example.row);
    }
    slot.block.examples = std::span(slot.storage).first(rows);
    if (slot.block.parts.empty()) slot.block.parts = reader.parts();
    slot.result = std::async(std::launch::async, std::cref(work), std::cref(slot.block));
  }
  for (size_t i = 0; i < ring.size(); ++i) collect(ring[(turn + i) % ring.size()]);
}

}  // namespace

std::vector<std::string> scan(const config::Job& job, const ScanOptions& options,
                              const BlockWork& work) {
  const Schema schema(job, Labels::kRequired);
  const config::Data& settings = job.data();
  std::vector<std::string> warnings;
  const auto read = [&](const std::string& path, const auto& is_for_validation) {
    ExampleReader reader(schema, path, RowReader::Purpose::kTraining);
    scan_file(reader, is_for_validation, options, work);
    std::ranges::copy(reader.warnings(), std::back_inserter(warnings));
  };

  Holdout holdout(config::split_seed(job), settings.valid_fraction());
  const bool has_classes = schema.task() != config::Task::kRegression;
  read(settings.train(), [&](const Example& example) {
    return settings.has_valid_fraction() && holdout.takes(has_classes ? schema.label(example) : "");
  });
  if (settings.has_valid()) read(settings.valid(), [](const Example&) { return true; });
  return warnings;
}

}  // namespace lockstep::data
