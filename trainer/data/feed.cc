#include "trainer/data/feed.h"

namespace lockstep::data {
namespace {

class ShuffledFeed final : public Feed {
 public:
  ShuffledFeed(const config::Job& job, const Dataset& rows)
      : rows_(rows), sampler_(job.seed(), rows.size(), job.train().batch_size()) {}

  const Pace& pace() const override { return sampler_; }
  int64_t row_count(Position position) const override { return sampler_.batch_size(position); }
  int64_t label_count(Position position) const override { return row_count(position); }

  Batch batch(Position position, Range rows, Device device) const override {
    return rows_.batch(examples(position, rows), device);
  }
  std::vector<int64_t> examples(Position position, Range rows) const override {
    return sampler_.examples(position, rows);
  }

 private:
  const Dataset& rows_;
  Sampler sampler_;
};

/// Cuts the stream into runs that differ in length by at most one, and takes the next window of
/// each, so an epoch predicts every token once. A position counts tokens as if all runs were long
/// ones, which keeps its meaning when the number of runs changes.
class WindowFeed final : public Feed {
 public:
  WindowFeed(const config::Job& job, const Dataset& rows)
      : rows_(rows),
        tokens_(rows.token_count()),
        runs_(job.train().batch_size()),
        window_(job.data().next_token().window()),
        pace_(pace_of(job, tokens_)) {}

  const Pace& pace() const override { return pace_; }
  int64_t row_count(Position /*position*/) const override { return runs_; }

  int64_t label_count(Position position) const override {
    int64_t count = 0;
    for (int64_t run = 0; run < runs_; ++run) count += window(position, run).size();
    return count;
  }

  Batch batch(Position position, Range rows, Device device) const override {
    std::vector<TokenBuffer> buffers;
    for (int64_t run = rows.begin; run < rows.end; ++run) {
      buffers.push_back(rows_.tokens(window(position, run)));
    }
    std::vector<TokenRun> windows;
    for (const TokenBuffer& buffer : buffers) windows.push_back(buffer.run());
    return batch_of_runs(windows, device);
  }

  std::vector<int64_t> examples(Position position, Range rows) const override {
    std::vector<int64_t> found;
    for (int64_t run = rows.begin; run < rows.end; ++run) {
      const Range tokens = window(position, run);
      for (int64_t i = tokens.begin; i < tokens.end; ++i)
        found.push_back(rows_.example_of_token(i));
    }
    return found;
  }

 private:
  Range window(Position position, int64_t run) const {
    const Range whole = share_of(tokens_, run, runs_);
    const int64_t begin = std::min(whole.begin + position.examples_done / runs_, whole.end);
    return {begin, std::min(begin + window_, whole.end)};
  }

  const Dataset& rows_;
  int64_t tokens_;
  int64_t runs_;
  int64_t window_;
  Pace pace_;
};

}  // namespace

Pace pace_of(const config::Job& job, int64_t size) {
  const int64_t rows = job.train().batch_size();
  if (!job.data().has_next_token()) return {size, rows};
  return {(size + rows - 1) / rows * rows, job.data().next_token().window() * rows};
}

std::unique_ptr<Feed> Feed::of(const config::Job& job, const Dataset& rows) {
  if (job.data().has_next_token()) return std::make_unique<WindowFeed>(job, rows);
  return std::make_unique<ShuffledFeed>(job, rows);
}

}  // namespace lockstep::data
