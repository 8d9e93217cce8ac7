#include "trainer/job/evaluation.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/progress.h"
#include "base/stop_signal.h"
#include "trainer/job/batch_cutter.h"

namespace lockstep::job {
namespace {

/// Lets ranks that work at their own pace heed a stop signal together, whichever of them got it.
/// They meet a few times a second, until all have finished.
class StopVote {
 public:
  explicit StopVote(Group& group) : group_(group) {}

  void poll() {
    constexpr Seconds kInterval{0.2};
    if (since_meeting_.elapsed() > kInterval) meet(/*is_finished=*/false);
  }

  void finish() {
    while (!meet(/*is_finished=*/true)) continue;
  }

 private:
  struct Vote {
    int signal;
    int is_finished;
  };

  /// Returns whether all have finished, in which case their work is not given up.
  bool meet(bool is_finished) {
    const Vote mine{stop_signal().value_or(0), is_finished ? 1 : 0};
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
  Stopwatch since_meeting_;
};

/// The range must start at a multiple of kEvaluationBatch.
void score_examples(const Predictor& model, const data::Dataset& rows, data::Range range,
                    Scoreboard& board, StopVote& vote) {
  BatchCutter cutter(board.classes());
  std::vector<int64_t> examples;
  for (int64_t example = range.begin; example < range.end; ++example) {
    examples.push_back(example);
    if (!cutter.ends_batch_with(rows.record_size(example)) && example + 1 < range.end) continue;
    const data::Batch batch = rows.batch(examples, model.device);
    board.add(model(batch), batch);
    progress::note_work();
    vote.poll();
    examples.clear();
  }
}

}  // namespace

std::optional<int64_t> score_stretch(const Predictor& model, data::TokenRun stretch,
                                     Scoreboard& board, const std::function<void()>& after_batch) {
  std::vector<data::TokenRun> runs;
  for (int64_t first = 0; first < std::ssize(stretch.tokens); first += kEvaluationRun) {
    runs.push_back(stretch.part({first, first + kEvaluationRun}));
  }
  std::optional<int64_t> not_finite;
  int64_t done = 0;  // Of each run that has not ended.
  model.for_each_window(runs, board.classes(), [&](const data::Batch& batch, const Tensor& logits) {
    const std::vector<int32_t>& starts = batch.labels.spec().lod.back().on_host();
    if (const auto row = board.add(logits, batch); row && !not_finite) {
      const int64_t run = std::ranges::upper_bound(starts, *row) - starts.begin() - 1;
      not_finite = run * kEvaluationRun + done + *row - starts[run];
    }
    done += starts[1];
    after_batch();
  });
  return not_finite;
}

Evaluation evaluate(Group& group, const Predictor& model, const data::Dataset& rows,
                    config::Task task, const data::Summary& summary) {
  const bool is_stream = task == config::Task::kNextToken;
  const int64_t total = is_stream ? rows.token_count() : rows.size();
  const int64_t unit = is_stream ? kEvaluationStretch : kEvaluationBatch;
  const data::Range mine = data::share_of((total + unit - 1) / unit, group.rank(), group.size());
  Scoreboard board(task, summary);
  StopVote vote(group);
  for (int64_t first = mine.begin * unit; first < mine.end * unit; first += unit) {
    if (is_stream) {
      score_stretch(model, rows.tokens({first, first + unit}).run(), board, [&] { vote.poll(); });
    } else {
      score_examples(model, rows, {first, std::min(first + unit, total)}, board, vote);
    }
  }
  vote.finish();
  board.merge(group);
  return board.result();
}

}  // namespace lockstep::job
