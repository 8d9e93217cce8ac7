#pragma once

#include <cstdio>
#include <string>
#include <vector>

#include "checkpoint/reader.h"
#include "trainer/compile/executable.h"
#include "trainer/data/dataset.h"

namespace lockstep::job {

struct PredictionOptions {
  /// Adds the probability of every label.
  bool all_scores = false;
  /// Columns of the input to copy to the output.
  std::vector<std::string> keep_columns;
};

/// A trained model, from its directory alone. It streams its input, a file or "-" for stdin, so
/// memory does not grow with it.
class TrainedModel {
 public:
  /// `path` is a model directory, or a run directory that has one.
  TrainedModel(const std::string& path, Device device);

  /// Writes one JSON object: the number of examples, and the metrics that training reports.
  void evaluate(const std::string& input, std::FILE* output);
  /// Writes one JSON line for each row, in order.
  void predict(const std::string& input, const PredictionOptions& options, std::FILE* output);

 private:
  /// Calls `on_row` for each row, and `on_batch` with each batch of rows and its logits.
  void stream(data::ExampleReader& rows, const std::function<void()>& on_row,
              const std::function<void(const data::Batch&, const Tensor&)>& on_batch);
  const config::Data& settings() const { return stored_.manifest().config().data(); }
  const data::Summary& summary() const { return stored_.manifest().data(); }

  Device device_;
  checkpoint::Reader stored_;
  compile::Executable graph_;
};

}  // namespace lockstep::job
