#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/manifest.pb.h"
#include "config/job.pb.h"
#include "config/load.h"

// Labels: which spellings are one class, the order of the classes, and the scale of a regression.

namespace lockstep::data {

/// Equal for the spellings of one label: those that differ in case, Unicode form, spacing or a
/// final point, or as 1 does from 1.0 and TRUE.
std::string label_key(std::string_view label);

/// Its key, or with `data.exact_labels` the label itself.
std::string class_of(std::string_view label, const config::Data& settings);

/// Whether a trimmed cell of classes says that the row has none, as an empty one or N/A does. That
/// is narrower than `is_missing`, since `none` and `-` are usual classes.
bool is_missing_label(std::string_view label);

// These throw an InputError that goes on from the name of the label's column.

void check_is_class(std::string_view label, const config::Data& settings);
void check_label_set(std::span<const std::string> labels, const config::Data& settings);
void check_tags(std::span<const std::string> tags, int64_t words, const config::Data& settings);

/// The labels in a cell that spells a list, or Python's tuple or set: `('a',)`, `{'a', 'b'}`.
std::optional<std::vector<std::string>> as_label_list(std::string_view text);

/// For MULTI_LABEL: what is wrong with a label such as "a,b" beside "a" and "b", which is a list
/// that was never split. Empty for other labels.
std::optional<std::string> fault_of_unsplit(
    const std::string& label, const config::Data& settings,
    const std::function<bool(const std::string&)>& is_label);

/// For each of `labels`, the index of the same class among `others`, or -1.
std::vector<int32_t> match_labels(const google::protobuf::RepeatedPtrField<std::string>& labels,
                                  const google::protobuf::RepeatedPtrField<std::string>& others,
                                  const config::Data& settings);

/// The classes of a job's training rows.
class LabelCounts {
 public:
  /// `config` must outlive it.
  explicit LabelCounts(const config::LoadedJob& config) : config_(config) {}

  /// Throws an InputError, without the row's place, for a label too many.
  void add(std::string_view label, double weight = 1);

  /// Each label in its usual spelling, in the order of the model's outputs: sorted, or for a binary
  /// loss, the negative one and then the positive one. Adds a warning if spellings were merged.
  std::vector<std::string> arrange(std::vector<std::string>& warnings) const;

  /// The factors on the losses of those `labels` that make them BALANCED. Among classes, each then
  /// weighs as much as any other, and the mean stays 1. For MULTI_LABEL, the rows with a label
  /// weigh as much as those without, of all rows' `total_weight`.
  std::vector<double> balance(const std::vector<std::string>& labels, double total_weight) const;

 private:
  struct Count {
    int64_t rows = 0;
    double weight = 0;
  };

  const config::LoadedJob& config_;
  std::map<std::string, Count, std::less<>> spellings_;
  /// By key, the first spelling.
  std::map<std::string, std::string> labels_;
};

/// Whether the classes of so many rows are rather the values of a measurement.
bool look_like_amounts(const google::protobuf::RepeatedPtrField<std::string>& labels, int64_t rows);

// A regression model learns its labels at a size of about one, whatever their units, since an
// optimizer's steps are of about that size. `DataSummary.label_scale` leads back to the units.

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
