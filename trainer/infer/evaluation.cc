#include "trainer/infer/evaluation.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/clock.h"
#include "run/progress.h"
#include "run/stop_signal.h"

namespace lockstep::job {
namespace {

/// Lets ranks that work at their own pace heed a stop signal together, whichever of them got it.
/// They meet a few times a second, until all have finished. With sharded tables they meet before
/// each batch instead, and those that have finished go on serving rows.
class Meetings {
 public:
  Meetings(Group& group, const Predictor& model)
      : group_(group), fetch_rows_(model.fetch_rows), model_(model) {
    if (!fetch_rows_) return;
    model_.fetch_rows = [this](const data::Batch* batch) {
      meet(/*is_finished=*/false);
      return fetch_rows_(batch);
    };
  }
  Meetings(const Meetings&) = delete;
  Meetings& operator=(const Meetings&) = delete;

  /// To be used in the place of the one that was given.
  const Predictor& model() const { return model_; }

  void poll() {
    if (!fetch_rows_ && since_meeting_.elapsed() > kMoment) meet(/*is_finished=*/false);
  }

  void finish() {
    while (!meet(/*is_finished=*/true)) {
      if (fetch_rows_) fetch_rows_(nullptr);
    }
  }

 private:
  static constexpr Seconds kMoment{0.2};

  struct Vote {
    int signal;
    int is_finished;
  };

  /// Returns whether all have finished, in which case their work is not given up.
  bool meet(bool is_finished) {
    // An evaluation that takes only a moment is finished, however often its ranks meet.
    const bool may_stop = !fetch_rows_ || since_start_.elapsed() > kMoment;
    const Vote mine{may_stop ? stop_signal().value_or(0) : 0, is_finished ? 1 : 0};
    Vote all{0, 1};
    for (const std::string& message : group_.exchange(bytes_of(&mine, 1))) {
      const auto vote = load<Vote>(message);
      all = {std::max(all.signal, vote.signal), std::min(all.is_finished, vote.is_finished)};
    }
    since_meeting_ = {};
    if (all.is_finished != 0) return true;
    if (all.signal != 0) throw SharedError(Error(ExitCode::kStopped, signal_name(all.signal)));
    return false;
  }

  Group& group_;
  std::function<Tensors(const data::Batch*)> fetch_rows_;
  Predictor model_;
  Stopwatch since_start_;
  Stopwatch since_meeting_;
};

/// The range must start at a multiple of kEvaluationBatch.
void score_examples(const Predictor& model, const data::Dataset& rows, Range range,
                    MetricSums& sums, Meetings& meetings) {
  BatchCutter cutter(sums.classes(), model.long_batch);
  std::vector<int64_t> examples;
  for (int64_t example = range.begin; example < range.end; ++example) {
    examples.push_back(example);
    if (!cutter.ends_batch_with(rows.record_size(example)) && example + 1 < range.end) continue;
    const data::Batch batch = rows.batch(examples, model.device);
    sums.add(model(batch), batch);
    progress::note_work();
    meetings.poll();
    examples.clear();
  }
}

}  // namespace

int64_t stretch_length(const Predictor& model, int64_t vocabulary) {
  return model.context > 0 ? model.batch_tokens(vocabulary) : 8 * kEvaluationRun;
}

std::optional<int64_t> score_stretch(const Predictor& model, data::TokenRun stretch,
                                     MetricSums& sums, const std::vector<bool>& left_out,
                                     const std::function<void()>& after_batch) {
  const int64_t length = model.context > 0 ? model.context : kEvaluationRun;
  std::vector<data::TokenRun> runs;
  for (int64_t first = 0; first < std::ssize(stretch.tokens); first += length) {
    runs.push_back(stretch.part({first, first + length}));
  }
  std::optional<int64_t> not_finite;
  const auto take = [&](const data::Batch& batch, const Tensor& logits,
                        std::span<const WindowStart> windows) {
    const std::vector<int32_t>& starts = batch.labels.spec().levels.back().on_host();
    const auto token_of = [&](int64_t row) {
      const int64_t i = std::ranges::upper_bound(starts, row) - starts.begin() - 1;
      return static_cast<int64_t>(windows[i].run) * length + windows[i].token + row - starts[i];
    };
    std::vector<bool> rows_left_out(left_out.empty() ? 0 : starts.back());
    for (int64_t row = 0; row < std::ssize(rows_left_out); ++row)
      rows_left_out[row] = left_out[token_of(row)];
    if (const auto row = sums.add(logits, batch, rows_left_out); row && !not_finite)
      not_finite = token_of(*row);
    after_batch();
  };
  model.for_each_window(runs, sums.classes(), take);
  return not_finite;
}

Evaluation evaluate(Group& group, const Predictor& model, const data::Dataset& rows,
                    config::Task task, const data::Summary& summary, int64_t most,
                    const Scoring& scoring) {
  const bool is_stream = task == config::Task::kNextToken;
  const int64_t total = std::min(is_stream ? rows.token_count() : rows.size(), most);
  MetricSums sums(task, summary, scoring);
  const int64_t unit = is_stream ? stretch_length(model, sums.classes()) : kEvaluationBatch;
  const Range mine = share_of((total + unit - 1) / unit, group.rank(), group.size());
  Meetings meetings(group, model);
  for (int64_t first = mine.begin * unit; first < mine.end * unit; first += unit) {
    const Range part{first, std::min(first + unit, total)};
    if (is_stream) {
      score_stretch(meetings.model(), rows.tokens(part).run(), sums, rows.left_out(part),
                    [&] { meetings.poll(); });
    } else {
      score_examples(meetings.model(), rows, part, sums, meetings);
    }
  }
  meetings.finish();
  sums.merge(group);
  return sums.result();
}

}  // namespace lockstep::job
