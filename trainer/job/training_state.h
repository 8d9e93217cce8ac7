#pragma once

#include <optional>

#include "checkpoint/store.h"
#include "trainer/job/evaluation.h"
#include "trainer/job/learner.h"

namespace lockstep::job {

/// The data and the learner of a job, and their way into and out of checkpoints.
class TrainingState {
 public:
  /// Encodes the data and builds the model as it is before step 1. `config` and `hardware` must
  /// outlive it.
  TrainingState(const config::LoadedJob& config, data::Summary summary, const Hardware& hardware,
                const Execution& execution);

  Learner& learner() { return learner_; }
  const data::Summary& summary() const { return summary_; }
  /// Of the latest evaluation.
  const Metrics& metrics() const { return metrics_; }

  bool has_validation_rows() const { return validation_rows_.has_value(); }
  /// On the validation rows, or on the training rows if there are none. Collective.
  Evaluation evaluate(Group& group);

  /// If `is_model` is set and there is no step left, the optimizer's state may be missing.
  void restore(const checkpoint::Reader& stored, bool is_model);
  /// Collective.
  void save(Group& group, checkpoint::Store& store) const;
  void export_model(FileSystem& files, const std::string& path);

 private:
  checkpoint::Manifest manifest() const;

  const config::Job& job_;
  const Hardware& hardware_;
  data::Summary summary_;
  data::Dataset training_rows_;
  std::optional<data::Dataset> validation_rows_;
  Learner learner_;
  Execution execution_;
  /// For the model that is being trained.
  compile::Function scorer_;
  /// Checkpoints hold them too, so that any one can be exported as a whole model.
  checkpoint::Attachments attachments_;
  Metrics metrics_;
};

}  // namespace lockstep::job
