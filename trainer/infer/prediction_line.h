#pragma once

#include <string>
#include <vector>

#include "trainer/infer/trained_model.h"

// The JSON objects that `trainer predict` prints. docs/predicting.md has their keys.

namespace lockstep::job {

/// The columns of an input row that are copied to its answer.
struct KeptCells {
  std::span<const std::string> columns;
  std::vector<data::Cell> cells;
};

/// These two have no newline.
std::string prediction_json(const TrainedModel& model, const Prediction& prediction,
                            const KeptCells& kept = {});
std::string error_json(const TrainedModel& model, std::string_view error, const KeptCells& kept);

/// Throws an InputError if the model cannot give these. Flags are named with `dashes` before them.
void check_details(const TrainedModel& model, Details details, std::string_view dashes);

}  // namespace lockstep::job
