#include "trainer/job/batch_cutter.h"

#include <algorithm>

#include "trainer/job/predictor.h"

namespace lockstep::job {

int64_t most_output_rows(int64_t outputs) {
  constexpr int64_t kMostOutputs = 1 << 23;
  return std::max<int64_t>(kMostOutputs / std::max<int64_t>(outputs, 1), 1);
}

bool BatchCutter::ends_batch_with(int64_t words) {
  constexpr int64_t kMostWords = 1 << 17;
  ++rows_seen_;
  ++rows_;
  words_ += words;
  if (rows_seen_ % kEvaluationBatch != 0 && rows_ < most_rows_ && words_ < kMostWords) return false;
  rows_ = words_ = 0;
  return true;
}

}  // namespace lockstep::job
