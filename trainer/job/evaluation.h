#pragma once

#include "trainer/data/dataset.h"
#include "trainer/job/predictor.h"
#include "trainer/job/scoreboard.h"

namespace lockstep::job {

/// A language model is evaluated on runs of kEvaluationRun tokens, each from a state of zeros, and
/// eight at a time. The cuts cost it little context, and need no knowledge of the stream's length.
inline constexpr int64_t kEvaluationRun = 4096;
inline constexpr int64_t kEvaluationStretch = 8 * kEvaluationRun;

/// Scores a stretch of a stream, which must start at a multiple of kEvaluationStretch. Returns
/// the index of a token whose loss is not finite, if there is one.
std::optional<int64_t> score_stretch(
    const Predictor& model, data::TokenRun stretch, Scoreboard& board,
    const std::function<void()>& after_batch = [] {});

/// Scores every row once. Collective. Batches are cut, and their results added, without regard to
/// the number of ranks, so that never changes a bit. If it takes more than a moment, a stop signal
/// to any rank ends it on all, with a SharedError of kStopped that names the signal.
Evaluation evaluate(Group& group, const Predictor& model, const data::Dataset& rows,
                    config::Task task, const data::Summary& summary);

}  // namespace lockstep::job
