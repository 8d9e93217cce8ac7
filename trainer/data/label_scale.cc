#include "trainer/data/label_scale.h"

#include <algorithm>
#include <cmath>

namespace lockstep::data {
namespace {

using checkpoint::DataSummary;

/// An output layer that starts at the labels' mean and spread has a learning rate to match.
bool starts_in_label_units(const config::Linear& output, double deviation) {
  // The range that suits n inputs is the deviation over the root of n.
  constexpr double kLeastShare = 0.01;
  constexpr double kMostShare = 10;
  const double share = output.init_range() / deviation;
  return output.has_init_bias() && share >= kLeastShare && share <= kMostShare;
}

}  // namespace

bool has_no_weights(const config::Layer& layer) {
  return layer.has_dropout() || layer.has_sequence_pool() || layer.has_flatten() ||
         layer.has_concat();
}

int output_layer(const config::Model& model) {
  int index = model.layer_size() - 1;
  while (index > 0 && has_no_weights(model.layer(index))) --index;
  return index;
}

LabelFreedom label_freedom(const config::Model& model) {
  const int index = output_layer(model);
  const config::Layer& output = model.layer(index);
  // A recurrent layer's values are bounded, and a custom one's may be.
  if (!output.has_linear() && !output.has_embedding()) return LabelFreedom::kNone;
  const config::Linear::Activation activation = output.linear().activation();
  if (activation == config::Linear::TANH || activation == config::Linear::SIGMOID)
    return LabelFreedom::kNone;

  // Each of these gives the output's zero a meaning, which a shift would take away.
  bool keeps_zero = activation == config::Linear::RELU || !output.linear().bias();
  for (int i = index + 1; i < model.layer_size(); ++i) {
    const config::SequencePool& pool = model.layer(i).sequence_pool();
    if (pool.pad_value() != 0) return LabelFreedom::kNone;
    keeps_zero |= pool.pooltype() == config::SequencePool::SUM ||
                  pool.pooltype() == config::SequencePool::SQRT;
  }
  return keeps_zero ? LabelFreedom::kScale : LabelFreedom::kScaleAndShift;
}

void fit_label_scale(const config::Model& model, DataSummary& summary) {
  if (!summary.has_label_scale()) return;
  DataSummary::LabelScale& labels = *summary.mutable_label_scale();
  const LabelFreedom freedom = label_freedom(model);
  const bool keeps_units =
      starts_in_label_units(model.layer(output_layer(model)).linear(), labels.scale());
  if (freedom == LabelFreedom::kScaleAndShift) {
    // A shift changes nothing for such a layer, but that a float can tell large labels apart.
    if (keeps_units) labels.set_scale(1);
  } else if (freedom == LabelFreedom::kScale && !keeps_units) {
    labels.set_scale(std::hypot(labels.shift(), labels.scale()));
    labels.clear_shift();
  } else {
    summary.clear_label_scale();
  }
}

double output_for_label(const DataSummary& summary, double label) {
  const DataSummary::LabelScale& labels = summary.label_scale();
  return summary.has_label_scale() ? (label - labels.shift()) / labels.scale() : label;
}

double label_for_output(const DataSummary& summary, double output) {
  const DataSummary::LabelScale& labels = summary.label_scale();
  return summary.has_label_scale() ? labels.shift() + labels.scale() * output : output;
}

double loss_factor(const DataSummary& summary) {
  const double scale = summary.label_scale().scale();
  return summary.has_label_scale() ? scale * scale : 1;
}

config::Layer layer_to_build(const config::Model& model, int index, const DataSummary& summary) {
  config::Layer layer = model.layer(index);
  if (!summary.has_label_scale() || index != output_layer(model) || !layer.linear().has_init_bias())
    return layer;
  // From far outside the labels, as 0 is from dates, no run would find its way to them.
  constexpr double kMostDeviations = 3;
  const double deviation = std::sqrt(summary.label_statistics().variance());
  const bool is_shifted = label_freedom(model) == LabelFreedom::kScaleAndShift;
  const double bound =
      kMostDeviations * (is_shifted ? deviation / summary.label_scale().scale() : 1);
  const double bias = output_for_label(summary, layer.linear().init_bias());
  layer.mutable_linear()->set_init_bias(std::clamp(bias, -bound, bound));
  return layer;
}

}  // namespace lockstep::data
