#pragma once

#include <string>
#include <vector>

#include "trainer/infer/input_rows.h"
#include "trainer/infer/trained_model.h"

// Both functions stream their input, so memory does not grow with that, but for the four bytes a
// row that an exact AUC needs.

namespace lockstep::job {

struct PredictionOptions {
  Details details;
  /// Columns of the input to copy to the output.
  std::vector<std::string> keep_columns;
};

/// Prints one JSON object: the step of the weights, the number of examples, the metrics that
/// training reports, and how many rows were skipped or unknown. `per_class` adds each label's
/// precision, recall and count, and the commonest confusions.
void evaluate_file(const TrainedModel& model, const InputFile& input, bool per_class = false);

/// Prints one JSON line for each row, in order, and whenever a pipe has nothing more for now.
void predict_file(const TrainedModel& model, const InputFile& input,
                  const PredictionOptions& options);

}  // namespace lockstep::job
