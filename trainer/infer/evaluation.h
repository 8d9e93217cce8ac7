#pragma once

#include <optional>
#include <vector>

#include "trainer/data/dataset.h"
#include "trainer/infer/metric_sums.h"
#include "trainer/infer/predictor.h"

// Running a model over a data set for its metrics.

namespace lockstep::job {

/// A language model that carries state is evaluated on runs of kEvaluationRun tokens, each from a
/// state of zeros. The cuts cost it little context, and need no knowledge of the stream's length.
inline constexpr int64_t kEvaluationRun = 4096;

/// How many tokens of a stream are scored together: eight such runs, or one batch of windows.
int64_t stretch_length(const Predictor& model, int64_t vocabulary);

/// Scores a stretch of a stream, which must start at a multiple of `stretch_length`. Returns
/// the index of a token whose loss is not finite, if there is one. `left_out` is empty, or has a
/// flag for each token.
std::optional<int64_t> score_stretch(
    const Predictor& model, data::TokenRun stretch, MetricSums& sums,
    const std::vector<bool>& left_out = {}, const std::function<void()>& after_batch = [] {});

/// Scores every row or token once that is not left out, or the first `most`. Collective. Batches
/// are cut, and their results added, without regard to the number of ranks, so that never changes a
/// bit. If it takes more than a moment, a stop signal to any rank ends it on all, with a
/// SharedError of kStopped that names the signal.
Evaluation evaluate(Group& group, const Predictor& model, const data::Dataset& rows,
                    config::Task task, const data::Summary& summary, int64_t most = INT64_MAX,
                    const Scoring& scoring = {});

}  // namespace lockstep::job
