#pragma once

#include "checkpoint/manifest.pb.h"
#include "config/job.pb.h"

// A regression model learns its labels at a size of about one, whatever their units, since an
// optimizer's steps are of about that size. `DataSummary.label_scale` leads back to the units.
namespace lockstep::data {

bool has_no_weights(const config::Layer& layer);

/// The index of the last layer with weights, whose values go to the loss.
int output_layer(const config::Model& model);

/// What may be done to the labels without putting them beyond the model's reach, from least to
/// most.
enum class LabelFreedom { kNone, kScale, kScaleAndShift };

LabelFreedom label_freedom(const config::Model& model);

/// A summary's scale starts as the mean and deviation of the labels. This cuts it back to what
/// `model` allows.
void fit_label_scale(const config::Model& model, checkpoint::DataSummary& summary);

/// What the model should give for a label, and the reverse.
double output_for_label(const checkpoint::DataSummary& summary, double label);
double label_for_output(const checkpoint::DataSummary& summary, double output);

/// What turns a loss of the model's outputs into that of the labels which they stand for.
double loss_factor(const checkpoint::DataSummary& summary);

/// The layer as it is to be built. A config gives the output's `init_bias` as a label.
config::Layer layer_to_build(const config::Model& model, int index,
                             const checkpoint::DataSummary& summary);

}  // namespace lockstep::data
