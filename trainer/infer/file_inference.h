#pragma once

#include <string>
#include <vector>

#include "trainer/infer/input_rows.h"
#include "trainer/infer/trained_model.h"

// Both functions stream their input, so memory does not grow with that, but for the four bytes a
// row that an exact AUC needs.

namespace lockstep::job {

struct PredictionOptions {
  /// Adds the probability of every label.
  bool all_scores = false;
  /// Columns of the input to copy to the output.
  std::vector<std::string> keep_columns;
};

/// Prints one JSON object: the step of the weights, the number of examples, the metrics that
/// training reports, and how many rows were skipped or unknown.
void evaluate_file(const TrainedModel& model, const InputFile& input);

/// Prints one JSON line for each row, in order, and whenever a pipe has nothing more for now.
void predict_file(const TrainedModel& model, const InputFile& input,
                  const PredictionOptions& options);

/// What that prints for one row, without the newline.
std::string prediction_json(const TrainedModel& model, const Prediction& prediction);

}  // namespace lockstep::job
