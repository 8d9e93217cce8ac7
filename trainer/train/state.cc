#include "trainer/train/state.h"

#include <cmath>
#include <numeric>

#include "base/log.h"
#include "base/text.h"
#include "checkpoint/export.h"
#include "checkpoint/persistability.h"
#include "trainer/data/row_sample.h"
#include "trainer/kernels/parallel.h"
#include "trainer/model/inference_graph.h"
#include "trainer/model/objective.h"
#include "trainer/tensor/gpu_runtime.h"

namespace lockstep::job {
namespace {

void append(nn::State& state, const nn::State& more) {
  state.insert(state.end(), more.begin(), more.end());
}

checkpoint::Fetch fetch_from(Device device) {
  if (device == Device::kCpu) {
    return {[](char* to, const char* from, size_t bytes) {
      cpu::parallel_for(static_cast<int64_t>(bytes), 1, [=](int64_t begin, int64_t end) {
        std::copy(from + begin, from + end, to + begin);
      });
    }};
  }
  const auto pin = [](char* memory, size_t bytes) {
    return gpu::pin(memory, bytes) ? std::shared_ptr<void>(memory, gpu::unpin) : nullptr;
  };
  return {std::bind_front(copy_bytes, device), gpu::synchronize, pin};
}

RowHistories histories_of(const TrainStep& learner, Device device,
                          const std::string& scratch_directory) {
  RowHistories histories;
  if (device != Device::kCpu) return histories;
  for (const auto& [key, tensor, trainable] : learner.state()) {
    if (const ShardedTable* table = learner.model().sharded_table_of(key)) {
      histories.follow(key, tensor, table->weight, scratch_directory);
    } else if (std::ranges::count(learner.tables(), tensor.id(), &Tensor::id) > 0) {
      histories.follow(key, tensor, tensor, "");
    }
  }
  return histories;
}

void copy_rows_to_host(const Tensor& tensor, Range rows, char* to) {
  const size_t row_bytes = tensor.spec().row_bytes();
  copy_bytes_to_host(tensor.device(), to, tensor.address() + rows.begin * row_bytes,
                     rows.size() * row_bytes);
}

void copy_source_to_host(const RowSource& source, Device device, Range rows, char* to) {
  std::vector<int32_t> ids(rows.size());
  std::iota(ids.begin(), ids.end(), static_cast<int32_t>(rows.begin));
  copy_rows_to_host(source(Tensor::from(Spec::dense({rows.size()}, device, DType::kI32), ids)),
                    {0, rows.size()}, to);
}

/// The rows of a table that is on the host, as a RowSource gives them.
Tensor upload_rows(const checkpoint::Buffer& table, const Tensor& ids) {
  const Spec spec = ids.spec().with_rows_of({table.shape[1]});
  std::vector<float> values(ids.rows() * spec.width());
  for (auto* to = reinterpret_cast<char*>(values.data());
       const int32_t id : ids.to_vector<int32_t>()) {
    table.copy_rows({id, id + 1}, to);
    to += spec.row_bytes();
  }
  return Tensor::from(spec, values);
}

data::Summary without_samples(data::Summary summary) {
  summary.clear_train_sample();
  summary.clear_valid_sample();
  return summary;
}

}  // namespace

TrainingState::TrainingState(const config::LoadedJob& config, const data::Corpus& corpus,
                             data::Summary summary, const Hardware& hardware,
                             const CompileMode& compile_mode, Numerics numerics,
                             const std::string& scratch_directory)
    : job_(config.job),
      hardware_(hardware),
      numerics_(std::move(numerics)),
      format_(corpus.format()),
      trained_rows_(summary.train_sample().begin(), summary.train_sample().end()),
      summary_(without_samples(std::move(summary))),
      rows_(corpus.encode(summary_)),
      learner_(config, summary_, rows_.train, hardware, compile_mode),
      histories_(histories_of(learner_, hardware.device, scratch_directory)),
      losses_(job_, summary_),
      best_(job_, histories_),
      compile_mode_(compile_mode),
      predictor_(predictor_of(learner_.model())),
      attachments_(save_inference_graph(learner_.model(), learner_.empty_inputs())) {}

bool TrainingState::has_steps_left() const {
  return learner_.steps_done() < learner_.total_steps() && !best_.is_out_of_patience();
}

StepOutcome TrainingState::take_step(Group& group) {
  return learner_.step(group, std::bind_front(&RowHistories::before_update, &histories_));
}

void TrainingState::note_step(const Group& group, double loss) {
  const int64_t step = learner_.steps_done();
  losses_.add(step, loss);
  is_evaluation_due_ = !has_steps_left() || is_evaluation_scheduled();
  if (!keeps_fallback(group)) return;
  if (fallback_.ends_lowest_stretch(loss, losses_.is_high())) keep_fallback();
}

bool TrainingState::keeps_fallback(const Group& group) const {
  return (group.is_leader() || learner_.is_sharded()) && !best_.exists();
}

void TrainingState::keep_fallback() {
  fallback_.keep(learner_.steps_done(), weights_of(learner_.averaged_model()), histories_,
                 nn::tensors_of(learner_.frozen_weights()));
}

Weights TrainingState::weights_of(const std::shared_ptr<nn::Layer>& averaged) const {
  const Network& model = learner_.model();
  const nn::State state = averaged ? averaged->state() : model.state();
  const std::vector<RowSource> sources = learner_.row_sources(/*averaged=*/true);
  Weights weights = model.buffers_of(state);
  for (size_t i = 0; i < state.size(); ++i) {
    const ShardedTable* table = model.sharded_table_of(state[i].key);
    if (averaged && table != nullptr) {
      weights[i].read = std::bind_front(
          copy_source_to_host, sources[table - model.sharded_tables().data()], hardware_.device);
    } else {
      weights[i].read = std::bind_front(copy_rows_to_host, state[i].tensor);
    }
  }
  std::erase_if(weights,
                [](const auto& weight) { return !checkpoint::is_persistable(weight.name); });
  return weights;
}

bool TrainingState::best_is_latest() const {
  const checkpoint::Best& best = best_.record();
  const config::Job& trained_with = best.has_config() ? best.config() : job_;
  return best.step() == learner_.steps_done() && !trained_with.optimizer().has_ema_decay();
}

bool TrainingState::is_wreck(const Score& score) const {
  // An evaluation charges for unknown words, and the steps that set the yardstick do not.
  const double most_charged =
      summary_.unknown_words() > 0 ? added_loss_of_unknown_word(summary_) : 0;
  // On validation rows alone, a high loss may be mere overfitting, or an outlier.
  return losses_.is_wreck(score.metrics.at("loss") - most_charged) &&
         (!has_validation_rows() || losses_.stays_high());
}

Score TrainingState::model_score() const {
  return best_.exists() ? Score{best_.record().step(), best_.metrics()} : score_;
}

Predictor TrainingState::predictor_of(nn::Layer& model) const {
  const compile::Function forward = compile_mode_.for_evaluation(
      "evaluation", [&model](const Tensors& inputs) { return model(inputs); });
  const auto function = [&model, forward](const Tensors& inputs) {
    model.set_training(false);
    return forward(inputs);
  };
  return {function, learner_.carried_widths(), hardware_.device, context_of(job_),
          long_batch_of(job_)};
}

bool TrainingState::is_evaluation_scheduled() const {
  const int64_t interval = job_.train().eval_every();
  return has_validation_rows() && (interval > 0 ? learner_.steps_done() % interval == 0
                                                : learner_.position().examples_done == 0);
}

Evaluation TrainingState::evaluate_with(Group& group, Predictor model,
                                        const std::vector<RowSource>& sharded_rows) const {
  if (learner_.is_sharded()) {
    model.fetch_rows = [&](const data::Batch* batch) {
      const size_t batches = batch != nullptr ? 1 : 0;
      RowExchange exchange(learner_.model().sharded_tables(), hardware_, group, {batch, batches},
                           1);
      exchange.fetch(sharded_rows);
      return batch != nullptr ? exchange.inputs_for(0) : Tensors();
    };
  }
  const config::Task task = config::task_of(job_);
  const data::Dataset& rows = rows_.valid ? *rows_.valid : rows_.train;
  // To score a whole corpus could take longer than the training did.
  constexpr int64_t kMostTrainingTokens = 1 << 18;
  const int64_t most = !rows_.valid && model.context > 0 ? kMostTrainingTokens : INT64_MAX;
  Scoring scoring;
  if (config::scores_unseen_rows(job_)) {
    const bool wants_macro = std::ranges::count(config::best_metrics(job_), "macro_f1") > 0;
    scoring.goal = wants_macro ? ScoreHistogram::Goal::kMacroF1 : ScoreHistogram::Goal::kMicroF1;
  }
  Evaluation evaluation = job::evaluate(group, model, rows, task, summary_, most, scoring);
  // A language model's examples are tokens, and no row is to blame for what they score.
  const bool has_row = evaluation.first_not_finite && task != config::Task::kNextToken;
  for (const auto& [name, value] : evaluation.metrics) {
    if (std::isfinite(value)) continue;
    throw SharedError(
        DivergedError("diverged at step {}: the evaluation's {} is not finite{}. Try a lower "
                      "optimizer.learning_rate",
                      learner_.steps_done(), has_row ? "loss" : name,
                      has_row ? ", first for " + rows.origin(*evaluation.first_not_finite) : ""));
  }
  return evaluation;
}

Evaluation TrainingState::evaluate(Group& group) {
  const std::shared_ptr<nn::Layer> averaged = learner_.averaged_model();
  Evaluation evaluation = evaluate_with(group, averaged ? predictor_of(*averaged) : predictor_,
                                        learner_.row_sources(/*averaged=*/true));
  score_ = {learner_.steps_done(), evaluation.metrics};
  thresholds_ = evaluation.thresholds;
  is_evaluation_due_ = false;
  if (is_wreck(score_)) {
    best_.pass_over(score_.step, is_evaluation_scheduled());
  } else if (best_.is_chosen()) {
    fallback_ = {};
    best_.consider(score_.step, evaluation, weights_of(averaged), is_evaluation_scheduled());
  }
  return evaluation;
}

void TrainingState::settle(Group& group) {
  if (keeps_fallback(group) && has_steps_left() && !losses_.is_high() && learner_.steps_done() > 0)
    keep_fallback();
  if (std::exchange(is_best_score_stale_, false)) rescore_best(group);
}

void TrainingState::rescore_best(Group& group) {
  const std::shared_ptr<nn::Layer> model =
      learner_.model().deep_copy(learner_.model().sharded_weights());
  const nn::State state = model->state();
  std::vector<RowSource> sharded_rows;
  for (const checkpoint::Buffer& best : best_.weights()) {
    if (best.split) {
      sharded_rows.emplace_back(std::bind_front(upload_rows, best));
      continue;
    }
    std::byte* to = std::ranges::find(state, best.key, &nn::KeyedTensor::key)->tensor.address();
    best.for_each_chunk([&](Range rows, std::string_view bytes) {
      copy_bytes(hardware_.device, to + rows.begin * best.row_bytes(), bytes.data(), bytes.size());
    });
  }
  best_.rescore(evaluate_with(group, predictor_of(*model), sharded_rows));
}

checkpoint::Manifest TrainingState::manifest() const {
  checkpoint::Manifest manifest;
  checkpoint::Progress& progress = *manifest.mutable_progress();
  progress.set_step(learner_.steps_done());
  progress.set_epochs_done(learner_.position().epochs_done);
  progress.set_examples_done(learner_.position().examples_done);
  progress.set_evaluation_is_due(is_evaluation_due_);
  if (const optim::Bridge& bridge = learner_.bridge();
      bridge.steps > 0 || bridge.extra_steps != 0) {
    progress.mutable_bridge()->set_first_step(bridge.first_step);
    progress.mutable_bridge()->set_steps(bridge.steps);
    progress.mutable_bridge()->set_from_factor(bridge.from_factor);
    progress.mutable_bridge()->set_extra_steps(bridge.extra_steps);
  }
  *manifest.mutable_config() = job_;
  manifest.mutable_config()->mutable_data()->set_format(format_);
  *manifest.mutable_data() = summary_;
  manifest.mutable_data()->clear_label_statistics();  // Its extremes are single rows' labels.
  manifest.mutable_trained_rows()->Add(trained_rows_.begin(), trained_rows_.end());
  manifest.mutable_metrics()->insert(score_.metrics.begin(), score_.metrics.end());
  manifest.set_metrics_step(score_.step);
  manifest.mutable_threshold()->Add(thresholds_.begin(), thresholds_.end());
  *manifest.mutable_stability() = losses_.record();
  if (best_.exists()) *manifest.mutable_best() = best_.record();
  record_numerics(numerics_, manifest);
  return manifest;
}

void TrainingState::restore(const checkpoint::Reader& stored, const Resumption& resumption,
                            Source source) {
  const checkpoint::Manifest& before = stored.manifest();
  const checkpoint::Progress& progress = before.progress();
  const Changes& changes = resumption.changes;
  learner_.move_to(progress.step(), {progress.epochs_done(), progress.examples_done()});
  learner_.set_bridge(resumption.bridge);
  trained_rows_ = data::merge_samples(trained_rows_, resumption.trained_rows);
  // Other rows need another yardstick, but not one that a wreck sets.
  if (!changes.of_training_rows || before.stability().excess() > 0)
    losses_ = {job_, summary_, before.stability()};

  // A fork that trains otherwise is after a model of its own, and its parent still has the best.
  const bool branches_off = source == Source::kOtherRun && changes.of_training;
  if (!branches_off) {
    best_.restore_record(stored);
    if (changes.any()) best_.note_change(before, manifest());
    // The scores of version 1 are not charged for unknown labels and words.
    const bool is_scored_otherwise = before.format_version() == 1 && has_steps_left();
    is_best_score_stale_ = (changes.of_scores || is_scored_otherwise) && best_.exists();
  }
  thresholds_ = {before.threshold().begin(), before.threshold().end()};
  if (!changes.of_scores && !before.metrics().empty()) {
    score_ = {before.metrics_step(), {before.metrics().begin(), before.metrics().end()}};
  }
  // With new validation rows, the weights that the run ended with must compete on those too.
  const bool must_compete = changes.of_scores && has_validation_rows() && !branches_off;
  is_evaluation_due_ = progress.evaluation_is_due() || must_compete ||
                       (!has_steps_left() && model_score().metrics.empty());
  restore_tensors(stored, source == Source::kOwnModel && is_finished());
  best_.restore_weights(stored, weights_of(nullptr));
}

void TrainingState::restore_tensors(const checkpoint::Reader& stored, bool needs_weights_alone) {
  nn::State state = learner_.model().state();
  if (!needs_weights_alone) {
    check_can_go_on_from(stored);
    state = learner_.state();
    append(state, carried_state_in(stored));
  }
  stored.attachments();  // A checkpoint that is damaged there must not count as sound either.
  stored.restore(learner_.model().buffers_of(state), std::bind_front(copy_bytes, hardware_.device));
}

void TrainingState::check_can_go_on_from(const checkpoint::Reader& stored) const {
  for (const nn::KeyedTensor& entry : learner_.state()) {
    if (!entry.key.starts_with(checkpoint::kOptimizerPrefix) || stored.find(entry.key) != nullptr)
      continue;
    throw InputError(
        "{} has no optimizer state {}. To go on, a run needs a checkpoint that was made with "
        "the same kind of optimizer; to start again, use another --run_dir",
        stored.path(), quote(entry.key));
  }
  const checkpoint::Manifest& manifest = stored.manifest();
  const bool is_earlier = manifest.metrics_step() != manifest.progress().step();
  if (stored.is_model() && (is_earlier || manifest.config().optimizer().has_ema_decay())) {
    throw InputError(
        "{} has the {} weights, and not those that training left off with. To go on, a run needs a "
        "checkpoint; to start again, use another --run_dir",
        stored.path(), is_earlier ? "best" : "averaged");
  }
}

nn::State TrainingState::carried_state_in(const checkpoint::Reader& stored) const {
  nn::State carried = learner_.carried_state();
  if (carried.empty() || learner_.position().examples_done == 0) return {};
  if (stored.manifest().config().train().batch_size() == job_.train().batch_size()) return carried;
  log::info("the stream is now cut into other runs, so the recurrent layers start from zeros");
  return {};
}

nn::State TrainingState::device_state() const {
  nn::State state = learner_.state();
  append(state, learner_.carried_state());
  return state;
}

checkpoint::Content TrainingState::content(bool needs_copy) {
  std::vector<checkpoint::Buffer> buffers = learner_.model().buffers_of(device_state());
  for (checkpoint::Buffer& buffer : buffers) {
    // A copy of its shards would double a rank's memory.
    if (const auto history = needs_copy && buffer.split ? histories_.begin(buffer.key) : nullptr) {
      buffer.read = [history](Range rows, char* to) {
        history->read(rows, to);
        history->forget_before(rows.end);
      };
    }
  }
  if (!best_is_latest())
    std::ranges::copy(best_.weights(checkpoint::kBestPrefix), std::back_inserter(buffers));
  const bool is_usable_in_place = !needs_copy && hardware_.device == Device::kCpu;
  return {manifest(), std::move(buffers), attachments_,
          is_usable_in_place ? checkpoint::Fetch() : fetch_from(hardware_.device)};
}

TrainingState::ContentSize TrainingState::content_size() const {
  nn::State state = device_state();
  if (best_.is_chosen()) append(state, learner_.model().state());
  ContentSize size;
  for (const checkpoint::Buffer& buffer : learner_.model().buffers_of(state))
    (buffer.split ? size.own : size.common) += buffer.size();
  return size;
}

void TrainingState::check_model_is_no_wreck() const {
  if (best_.exists() || !is_wreck(score_)) return;
  throw SharedError(DivergedError(
      "diverged by step {}: the model's loss is {:.3g}, and that of an untrained one {:.3g}. Try a "
      "lower optimizer.learning_rate, or set optimizer.clip_norm",
      learner_.steps_done(), score_.metrics.at("loss"), losses_.untrained_loss()));
}

checkpoint::Manifest TrainingState::final_manifest() const {
  return checkpoint::manifest_of_model(manifest());
}

FinalModel TrainingState::final_model() {
  return {final_manifest(),
          best_.exists() ? best_.weights() : weights_of(learner_.averaged_model()), attachments_};
}

std::optional<FinalModel> TrainingState::salvage() const {
  FinalModel model{final_manifest(), best_.weights(), attachments_};
  model.manifest.set_diverged_at_step(std::max<int64_t>(learner_.steps_done(), 1));
  if (best_.exists()) return model;
  if (!fallback_.exists()) return std::nullopt;
  model.weights = fallback_.weights();
  model.manifest.clear_metrics();
  model.manifest.set_metrics_step(fallback_.step());
  return model;
}

}  // namespace lockstep::job
