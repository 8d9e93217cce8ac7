#include "trainer/data/dataset.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <numeric>

#include "trainer/data/formats/file_names.h"
#include "trainer/tensor/parallel.h"

namespace lockstep::data {
namespace {

constexpr size_t kWordBytes = sizeof(int32_t);

/// Calls `try_read(i)` for each of `count` places in `file`. A shuffled batch is all over memory,
/// so `prefetch(i)` comes some places earlier, which lets the misses overlap.
void gather(const CheckedFile& file, int64_t count, const auto& prefetch, const auto& try_read) {
  constexpr int64_t kAhead = 12;
  std::atomic<bool> is_damaged = false;
  cpu::parallel_for(count, 256, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin - kAhead; i < end; ++i) {
      if (i + kAhead < end) prefetch(i + kAhead);
      if (i >= begin && !try_read(i)) is_damaged = true;
    }
  });
  if (is_damaged) file.give_up();
}

}  // namespace

std::string Dataset::origin(int64_t example) const {
  const IndexEntry entry = index_entry(example);
  return place_in_file(parts_.at(entry.part), entry.line);
}

int64_t Dataset::record_size(int64_t example) const {
  Range words;
  if (!try_locate(example, words)) index_.give_up();
  return words.size();
}

Batch Dataset::batch(std::span<const int64_t> examples, Device device) const {
  const std::vector<Range> places = locate(examples);
  std::vector<int64_t> starts = {0};
  starts.reserve(places.size() + 1);
  for (const Range& place : places) starts.push_back(starts.back() + place.size());

  const auto words = std::make_unique_for_overwrite<int32_t[]>(starts.back());
  std::vector<const int32_t*> records(places.size());
  gather(
      records_, std::ssize(places),
      [&](int64_t i) {
        records_.prefetch(places[i].begin * kWordBytes, places[i].size() * kWordBytes);
      },
      [&](int64_t i) {
        const std::span record(words.get() + starts[i], places[i].size());
        records[i] = record.data();
        return records_.try_read(places[i].begin * kWordBytes, std::as_writable_bytes(record));
      });
  return batch_of_records(*job_, std::move(records), device);
}

TokenBuffer Dataset::tokens(Range range) const {
  const int64_t end = std::min(range.end, token_count());
  const int64_t begin = std::min(range.begin, end);
  TokenBuffer buffer{std::vector<int32_t>(end - begin + 1)};
  buffer.words[0] = end_of_row_;
  const int64_t first = std::max<int64_t>(begin - 1, 0);
  records_.read(first * kWordBytes,
                std::as_writable_bytes(std::span(buffer.words).last(end - first)));
  return buffer;
}

int64_t Dataset::example_of_token(int64_t token) const {
  int64_t low = 0;
  for (int64_t high = size(); high - low > 1;) {
    const int64_t middle = std::midpoint(low, high);
    (index_entry(middle).first_word <= token ? low : high) = middle;
  }
  return low;
}

Dataset::IndexEntry Dataset::index_entry(int64_t example) const {
  IndexEntry entry = {};
  index_.read(example * sizeof(entry), std::as_writable_bytes(std::span(&entry, 1)));
  return entry;
}

bool Dataset::try_locate(int64_t example, Range& words) const noexcept {
  // A record ends where the next one starts, and the last one at the end of the file.
  std::array<IndexEntry, 2> entries = {{{}, {.first_word = word_count()}}};
  const std::span stored = std::span(entries).first(example + 1 < size() ? 2 : 1);
  if (!index_.try_read(example * sizeof(IndexEntry), std::as_writable_bytes(stored))) return false;
  words = {entries[0].first_word, entries[1].first_word};
  return true;
}

std::vector<Range> Dataset::locate(std::span<const int64_t> examples) const {
  std::vector<Range> places(examples.size());
  gather(
      index_, std::ssize(examples),
      [&](int64_t i) { index_.prefetch(examples[i] * sizeof(IndexEntry), 2 * sizeof(IndexEntry)); },
      [&](int64_t i) { return try_locate(examples[i], places[i]); });
  return places;
}

}  // namespace lockstep::data
