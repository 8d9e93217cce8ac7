#include "trainer/data/dataset.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <numeric>

#include "config/task.h"
#include "config/tokens.h"
#include "trainer/data/formats/byte_reader.h"
#include "trainer/kernels/parallel.h"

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

class ShuffledFeed : public Feed {
 public:
  ShuffledFeed(const config::Job& job, const Dataset& rows)
      : rows_(rows), sampler_(job.seed(), rows.size(), job.train().batch_size()) {}

  const Pace& pace() const override { return sampler_; }
  int64_t row_count(Position position) const override { return sampler_.batch_size(position); }
  int64_t label_count(Position position) const override { return row_count(position); }

  Batch batch(Position position, Range rows, Device device) const override {
    return rows_.batch(sampler_.examples(position, rows), device);
  }
  std::vector<int64_t> examples(Position position, Range rows) const override {
    return sampler_.examples(position, rows);
  }

 protected:
  const Dataset& dataset() const { return rows_; }

 private:
  const Dataset& rows_;
  Sampler sampler_;
};

/// Each word of a sentence is a label.
class SentenceFeed final : public ShuffledFeed {
 public:
  using ShuffledFeed::ShuffledFeed;

  int64_t label_count(Position position) const override {
    int64_t words = 0;
    for (const int64_t example : ShuffledFeed::examples(position, {0, row_count(position)})) {
      words += dataset().sentence_size(example).words;
    }
    return words;
  }

  std::vector<int64_t> examples(Position position, Range rows) const override {
    std::vector<int64_t> found;
    for (const int64_t example : ShuffledFeed::examples(position, rows)) {
      found.insert(found.end(), dataset().sentence_size(example).tokens, example);
    }
    return found;
  }
};

/// How many tokens at the start of the job's stream are not predicted.
int64_t context_tokens(const config::Job& job) {
  return config::has_verbatim_stream(job.data()) ? 1 : 0;
}

/// A language model's feed, whose rows are windows of the stream.
class StreamFeed : public Feed {
 public:
  StreamFeed(const config::Job& job, const Dataset& rows)
      : rows_(rows), pace_(pace_of(job, rows.stream_length())) {}

  const Pace& pace() const override { return pace_; }

  Batch batch(Position position, Range rows, Device device) const override {
    std::vector<TokenBuffer> buffers;
    for (const Range& window : windows(position, rows)) buffers.push_back(rows_.tokens(window));
    std::vector<TokenRun> runs;
    for (const TokenBuffer& buffer : buffers) runs.push_back(buffer.run());
    return batch_of_runs(runs, device);
  }

  std::vector<int64_t> examples(Position position, Range rows) const override {
    std::vector<int64_t> found;
    for (const Range& window : windows(position, rows)) {
      for (int64_t i = window.begin; i < window.end; ++i)
        found.push_back(rows_.example_of_token(i));
    }
    return found;
  }

 private:
  /// The tokens that each of these rows predicts.
  virtual std::vector<Range> windows(Position position, Range rows) const = 0;

  const Dataset& rows_;
  Pace pace_;
};

/// Cuts the stream into runs that differ in length by at most one, and takes the next window of
/// each, so an epoch predicts every token once. A position counts tokens as if all runs were long
/// ones, which keeps its meaning when the number of runs changes.
class RunFeed final : public StreamFeed {
 public:
  RunFeed(const config::Job& job, const Dataset& rows)
      : StreamFeed(job, rows),
        tokens_(rows.token_count()),
        runs_(job.train().batch_size()),
        window_(job.data().next_token().window()) {}

  int64_t row_count(Position /*position*/) const override { return runs_; }

  int64_t label_count(Position position) const override {
    int64_t count = 0;
    for (const Range& window : windows(position, {0, runs_})) count += window.size();
    return count;
  }

 private:
  std::vector<Range> windows(Position position, Range rows) const override {
    std::vector<Range> found;
    for (int64_t run = rows.begin; run < rows.end; ++run) {
      const Range whole = share_of(tokens_, run, runs_);
      const int64_t begin = std::min(whole.begin + position.examples_done / runs_, whole.end);
      found.push_back({begin, std::min(begin + window_, whole.end)});
    }
    return found;
  }

  int64_t tokens_;
  int64_t runs_;
  int64_t window_;
};

/// Cuts the stream into whole windows, and shuffles those as examples are. What is left at the end
/// is never trained on, so that all rows have one length. A position counts tokens.
class ShuffledWindowFeed final : public StreamFeed {
 public:
  ShuffledWindowFeed(const config::Job& job, const Dataset& rows)
      : StreamFeed(job, rows),
        window_(job.data().next_token().window()),
        sampler_(job.seed(), rows.token_count() / window_, job.train().batch_size()) {}

  int64_t row_count(Position position) const override {
    return sampler_.batch_size(in_windows(position));
  }
  int64_t label_count(Position position) const override { return row_count(position) * window_; }

 private:
  Position in_windows(Position position) const {
    return {position.epochs_done, position.examples_done / window_};
  }

  std::vector<Range> windows(Position position, Range rows) const override {
    std::vector<Range> found;
    for (const int64_t index : sampler_.examples(in_windows(position), rows)) {
      found.push_back({index * window_, (index + 1) * window_});
    }
    return found;
  }

  int64_t window_;
  Sampler sampler_;
};

}  // namespace

std::string Dataset::origin(int64_t example) const {
  if (ready_) return ready_->place_of(example);
  const IndexEntry entry = index_entry(example);
  return place_in_file(parts_.at(entry.part), entry.line);
}

int64_t Dataset::record_size(int64_t example) const {
  Range words;
  if (!try_locate(example, words)) index_.give_up();
  return words.size();
}

SentenceHead Dataset::sentence_size(int64_t example) const {
  SentenceHead size;
  records_.read(index_entry(example).first_word * kWordBytes,
                std::as_writable_bytes(std::span(&size, 1)));
  return size;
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
  return batch_of_records(*job_, classes_, std::move(records), device);
}

int64_t Dataset::token_count() const {
  return std::max<int64_t>(stream_length() - context_tokens(*job_), 0);
}

TokenBuffer Dataset::tokens(Range range) const {
  const int64_t end = std::min(range.end, token_count());
  const int64_t begin = std::min(range.begin, end);
  TokenBuffer buffer{std::vector<int32_t>(end - begin + 1)};
  buffer.words[0] = end_of_row_;
  if (begin == end) return buffer;
  const int64_t shift = context_tokens(*job_);
  const int64_t first = std::max<int64_t>(begin + shift - 1, 0);
  const std::span stored = std::span(buffer.words).last(end + shift - first);
  if (ready_) {
    ready_->read(first, stored, id_count_);
  } else {
    records_.read(first * kWordBytes, std::as_writable_bytes(stored));
  }
  return buffer;
}

int64_t Dataset::example_of_token(int64_t token) const {
  token += context_tokens(*job_);
  if (ready_) return token;
  int64_t low = 0;
  for (int64_t high = size(); high - low > 1;) {
    const int64_t middle = std::midpoint(low, high);
    (index_entry(middle).first_word <= token ? low : high) = middle;
  }
  return low;
}

std::vector<bool> Dataset::left_out(Range tokens) const {
  std::vector<bool> flags;
  for (auto range = std::ranges::upper_bound(left_out_, tokens.begin, {}, &Range::end);
       range != left_out_.end() && range->begin < tokens.end; ++range) {
    flags.resize(tokens.size());
    for (int64_t i = std::max(range->begin, tokens.begin); i < std::min(range->end, tokens.end);
         ++i)
      flags[i - tokens.begin] = true;
  }
  return flags;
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

Pace pace_of(const config::Job& job, int64_t size) {
  const int64_t rows = job.train().batch_size();
  if (!job.data().has_next_token()) return {size, rows};
  const int64_t tokens = std::max<int64_t>(size - context_tokens(job), 0);
  const int64_t window = job.data().next_token().window();
  if (job.data().next_token().shuffle()) return {tokens / window * window, window * rows};
  return {(tokens + rows - 1) / rows * rows, window * rows};
}

std::unique_ptr<Feed> Feed::of(const config::Job& job, const Dataset& rows) {
  if (job.data().next_token().shuffle()) return std::make_unique<ShuffledWindowFeed>(job, rows);
  if (job.data().has_next_token()) return std::make_unique<RunFeed>(job, rows);
  if (config::task_of(job) == config::Task::kTagging)
    return std::make_unique<SentenceFeed>(job, rows);
  return std::make_unique<ShuffledFeed>(job, rows);
}

}  // namespace lockstep::data
