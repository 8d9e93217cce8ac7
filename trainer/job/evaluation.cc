#include "trainer/job/evaluation.h"

#include <numeric>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/progress.h"
#include "base/stop_signal.h"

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

}  // namespace

void score_stretch(const Predictor& model, data::TokenRun stretch, Scoreboard& board,
                   const std::function<void()>& after_batch) {
  std::vector<data::TokenRun> runs;
  for (int64_t first = 0; first < std::ssize(stretch.tokens); first += kEvaluationRun) {
    runs.push_back(stretch.part({first, first + kEvaluationRun}));
  }
  model.for_each_window(runs, [&](const data::Batch& batch, const Tensor& logits) {
    board.add(logits, batch.labels);
    after_batch();
  });
}

Evaluation evaluate(Group& group, const Predictor& model, const data::Dataset& rows,
                    config::Task task, int64_t classes) {
  const bool is_stream = task == config::Task::kNextToken;
  const int64_t total = is_stream ? std::ssize(rows.stream().tokens) : rows.size();
  const int64_t unit = is_stream ? kEvaluationStretch : kEvaluationBatch;
  const data::Range mine = data::share_of((total + unit - 1) / unit, group.rank(), group.size());
  Scoreboard board(task, classes);
  StopVote vote(group);
  for (int64_t first = mine.begin * unit; first < mine.end * unit; first += unit) {
    if (is_stream) {
      score_stretch(model, rows.stream().part({first, first + unit}), board, [&] { vote.poll(); });
      continue;
    }
    std::vector<int64_t> examples(std::min(unit, total - first));
    std::iota(examples.begin(), examples.end(), first);
    const data::Batch batch = rows.batch(examples, model.device);
    board.add(model(batch), batch.labels);
    progress::note_work();
    vote.poll();
  }
  vote.finish();
  board.merge(group);
  return board.result();
}

}  // namespace lockstep::job
