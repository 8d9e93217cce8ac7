#pragma once

#include "checkpoint/start.h"
#include "checkpoint/store.h"
#include "trainer/data/corpus.h"
#include "trainer/infer/evaluation.h"
#include "trainer/train/best_model.h"
#include "trainer/train/hardware.h"
#include "trainer/train/resume.h"
#include "trainer/train/step.h"

namespace lockstep::job {

/// The data and the learner of a job, how its weights have scored, and their way into and out of
/// checkpoints.
class TrainingState {
 public:
  /// Encodes the data and builds the model as it is before step 1. `config` and `hardware` must
  /// outlive it. Copies of sharded tables spill to `scratch_directory`, unless that is empty.
  TrainingState(const config::LoadedJob& config, const data::Corpus& corpus, data::Summary summary,
                const Hardware& hardware, const CompileMode& compile_mode, Numerics numerics,
                const std::string& scratch_directory = "");
  TrainingState(const TrainingState&) = delete;
  TrainingState& operator=(const TrainingState&) = delete;

  TrainStep& learner() { return learner_; }
  const BestModel& best() const { return best_; }
  const LossWatch& losses() const { return losses_; }
  const data::Summary& summary() const { return summary_; }
  /// Whether the steps are all done or the patience has run out, and no evaluation is due.
  bool is_finished() const { return !has_steps_left() && !is_evaluation_due_; }

  /// Collective.
  StepOutcome take_step(Group& group);
  /// Call after each of the learner's steps. Throws on all ranks once the loss has exploded.
  void note_step(const Group& group, double loss);

  /// Of the latest evaluation.
  const Score& score() const { return score_; }
  /// Of the weights in `final_model`.
  Score model_score() const;

  bool has_validation_rows() const { return rows_.valid.has_value(); }
  /// Until `evaluate` has run to its end, also across a stop.
  bool is_evaluation_due() const { return is_evaluation_due_; }
  /// On the validation rows, or on the training rows if there are none. Collective. After a stop
  /// signal it throws as `job::evaluate` does, and nothing has changed.
  Evaluation evaluate(Group& group);

  using Source = checkpoint::Start::Source;
  /// If the run is finished, its own model will do in the place of a checkpoint.
  void restore(const checkpoint::Reader& stored, const Resumption& resumption, Source source);
  /// Call after `restore`. Makes the restored weights those to fall back on. If the validation rows
  /// or the like have changed, scores the best weights again, so that they compete fairly with
  /// those to come. Collective, and may throw as `evaluate` does.
  void settle(Group& group);

  /// The tensors of a checkpoint that are on the device. Every rank has the same, but for its
  /// rows of sharded tables.
  nn::State device_state() const;
  /// What a checkpoint holds. With `needs_copy`, training may go on while it is written.
  checkpoint::Content content(bool needs_copy);
  /// The most that its tensors will take.
  struct ContentSize {
    /// What all ranks hold, and this rank's rows of sharded tables.
    size_t common = 0;
    size_t own = 0;
  };
  ContentSize content_size() const;

  /// Throws on all ranks if the run would end with a model far worse than an untrained one.
  void check_model_is_no_wreck() const;
  /// The best weights, or else the averaged ones, or else the last.
  FinalModel final_model();
  checkpoint::Manifest final_manifest() const;
  /// After a divergence, on rank 0 and on all that have shards: good weights, if there have been
  /// any.
  std::optional<FinalModel> salvage() const;

 private:
  bool has_steps_left() const;
  bool is_evaluation_scheduled() const;
  /// Those of an `averaged_model` of this step, or if that is null, the learner's own.
  Weights weights_of(const std::shared_ptr<nn::Layer>& averaged) const;
  bool keeps_fallback(const Group& group) const;
  void keep_fallback();
  /// Whether the best weights are the learner's own, which a checkpoint need not hold twice.
  bool best_is_latest() const;
  /// Of the latest weights. Such never become the best, or the model.
  bool is_wreck(const Score& score) const;
  Evaluation evaluate_with(Group& group, Predictor model,
                           const std::vector<RowSource>& sharded_rows) const;
  void rescore_best(Group& group);
  Predictor predictor_of(nn::Layer& model) const;
  checkpoint::Manifest manifest() const;
  void restore_tensors(const checkpoint::Reader& stored, bool needs_weights_alone);
  void check_can_go_on_from(const checkpoint::Reader& stored) const;
  nn::State carried_state_in(const checkpoint::Reader& stored) const;

  const config::Job& job_;
  const Hardware& hardware_;
  Numerics numerics_;
  config::Data::Format format_;
  /// See `Manifest::trained_rows`.
  std::vector<uint64_t> trained_rows_;
  data::Summary summary_;
  data::Splits rows_;
  TrainStep learner_;
  RowHistories histories_;
  LossWatch losses_;
  BestModel best_;
  FallbackModel fallback_;
  CompileMode compile_mode_;
  /// For the model that is being trained.
  Predictor predictor_;
  /// Checkpoints hold them too, so that any one can be exported as a whole model.
  checkpoint::Attachments attachments_;
  Score score_;
  /// Of the same evaluation.
  Thresholds thresholds_;
  bool is_evaluation_due_ = false;
  bool is_best_score_stale_ = false;
};

}  // namespace lockstep::job
