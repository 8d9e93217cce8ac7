#include "trainer/job/training_state.h"

#include <cmath>

#include "base/process.h"
#include "base/text.h"
#include "trainer/job/inference_graph.h"

namespace lockstep::job {

using Split = data::Dataset::Split;

TrainingState::TrainingState(const config::LoadedJob& config, data::Summary summary,
                             const Hardware& hardware, const Execution& execution)
    : job_(config.job),
      hardware_(hardware),
      summary_(std::move(summary)),
      training_rows_(job_.data(), summary_, Split::kTrain),
      learner_(config, summary_, training_rows_, hardware, execution),
      execution_(execution),
      scorer_(make_scorer(learner_.model(), execution)),
      attachments_(save_inference_graph(learner_.model(),
                                        training_rows_.batch({}, hardware.device).features)) {
  if (job_.data().has_valid()) validation_rows_.emplace(job_.data(), summary_, Split::kValid);
}

Evaluation TrainingState::evaluate(Group& group) {
  const std::shared_ptr<nn::Layer> averaged = learner_.averaged_model();
  Evaluation evaluation =
      job::evaluate(group, averaged ? make_scorer(*averaged, execution_) : scorer_,
                    validation_rows_ ? *validation_rows_ : training_rows_, summary_.label_size(),
                    hardware_.device);
  if (!std::isfinite(evaluation.metrics.at("loss"))) {
    throw SharedError(
        DivergedError("diverged at step {}: the evaluation's loss is not finite. Try a lower "
                      "optimizer.learning_rate",
                      learner_.steps_done()));
  }
  metrics_ = evaluation.metrics;
  return evaluation;
}

checkpoint::Manifest TrainingState::manifest() const {
  checkpoint::Manifest manifest;
  manifest.mutable_progress()->set_step(learner_.steps_done());
  manifest.mutable_progress()->set_epochs_done(learner_.position().epochs_done);
  manifest.mutable_progress()->set_examples_done(learner_.position().examples_done);
  *manifest.mutable_config() = job_;
  *manifest.mutable_data() = summary_;
  manifest.mutable_metrics()->insert(metrics_.begin(), metrics_.end());
  manifest.set_build(build_id());
  manifest.set_device_kind(hardware_.kind);
  return manifest;
}

void TrainingState::restore(const checkpoint::Reader& stored, bool is_model) {
  const checkpoint::Progress& progress = stored.manifest().progress();
  learner_.move_to(progress.step(), {progress.epochs_done(), progress.examples_done()});
  metrics_ = {stored.manifest().metrics().begin(), stored.manifest().metrics().end()};

  const bool weights_suffice = is_model && learner_.steps_done() == learner_.total_steps();
  const nn::State state = weights_suffice ? learner_.model().state() : learner_.state();
  for (const nn::KeyedTensor& entry : state) {
    if (!entry.key.starts_with(checkpoint::kOptimizerPrefix) || stored.find(entry.key) != nullptr)
      continue;
    throw InputError(
        "{} has no optimizer state {}. To go on, a run needs a checkpoint that was made with "
        "the same kind of optimizer; to start again, use another --run_dir",
        stored.path(), quote(entry.key));
  }

  const nn::HostState host(state);
  stored.attachments();  // A checkpoint that is damaged there must not count as sound either.
  stored.restore(host.buffers());
  host.write_back();
}

void TrainingState::save(Group& group, checkpoint::Store& store) const {
  const nn::HostState host(learner_.state());
  store.save(group, manifest(), host.buffers(), job_.checkpoint().keep(), attachments_);
}

void TrainingState::export_model(FileSystem& files, const std::string& path) {
  const std::shared_ptr<nn::Layer> averaged = learner_.averaged_model();
  const nn::HostState host(averaged ? averaged->state() : learner_.model().state());
  checkpoint::write_model(files, path, manifest(), host.buffers(), attachments_);
}

}  // namespace lockstep::job
