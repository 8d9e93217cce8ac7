#pragma once

#include <cstdint>

namespace lockstep::job {

/// How many rows of output may exist at once, if each has `outputs` numbers.
int64_t most_output_rows(int64_t outputs);

/// Cuts rows into the batches that a model is run on outside of training steps. A batch ends after
/// every kEvaluationBatch rows, and sooner where long rows or many labels would take much memory.
/// Only the rows and the model decide, so results are the same wherever they are taken.
class BatchCutter {
 public:
  explicit BatchCutter(int64_t outputs) : most_rows_(most_output_rows(outputs)) {}

  /// Takes the next row, whose record has so many words.
  bool ends_batch_with(int64_t words);

 private:
  int64_t most_rows_;
  int64_t rows_seen_ = 0;
  /// Of the open batch.
  int64_t rows_ = 0;
  int64_t words_ = 0;
};

}  // namespace lockstep::job
