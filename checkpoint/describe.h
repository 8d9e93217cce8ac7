#pragma once

#include <string>
#include <vector>

#include "checkpoint/manifest.h"
#include "checkpoint/reader.h"
#include "run/run_status.h"

// How `ckpt` and `launcher status` describe checkpoints and models, and the differences between
// two. No metric is shown without its split and its step.

namespace lockstep::checkpoint {

/// With four decimals, or with four digits where those would show too few or too many.
std::string format_metric(double value);

/// "valid" or "train": the rows that the manifest's metrics are of.
std::string split_of(const Manifest& manifest);

/// Such as "accuracy 0.9100, loss 0.2500".
std::string list_metrics(const Metrics& metrics);

/// Such as "accuracy 0.9100, loss 0.2500 on validation rows at step 200". An empty `split` and a
/// `step` of 0 stand for what was not recorded.
std::string describe_metrics(const Metrics& metrics, std::string_view split, int64_t step);

/// Empty if the manifest has none.
std::string describe_metrics(const Manifest& manifest);

/// Such as "the weights of step 200, which did best in 500 steps".
std::string describe_weights(const Manifest& model);

/// One line for each way in which the training state of two checkpoints or models differs: step,
/// data position, labels, vocabularies, and the bits of every tensor. Empty if they are equal.
std::vector<std::string> differences(const Reader& first, const Reader& second);

}  // namespace lockstep::checkpoint
