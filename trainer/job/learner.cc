#include "trainer/job/learner.h"

#include <cmath>

#include "base/bytes.h"
#include "base/text.h"
#include "trainer/graph/grad.h"
#include "trainer/job/gradient_sum.h"
#include "trainer/ops/cross_entropy.h"
#include "trainer/ops/multiply.h"
#include "trainer/ops/rows.h"
#include "trainer/ops/sparse_rows.h"
#include "trainer/optim/schedule.h"

namespace lockstep::job {

Learner::Learner(const config::LoadedJob& config, const data::Summary& summary,
                 const data::Dataset& training_rows, const Hardware& hardware,
                 const Execution& execution)
    : job_(config.job),
      rows_(training_rows),
      hardware_(hardware),
      sampler_(job_.seed(), rows_.size(), job_.train().batch_size()),
      model_(config, summary, rows_.batch({}, hardware.device)),
      parameters_(nn::tensors_of(model_.parameters())),
      optimizer_(job_.optimizer(), model_.parameters()),
      compute_gradients_(
          execution.for_training("gradient", std::bind_front(&Learner::compute_gradients, this))),
      apply_gradients_(
          execution.for_training("update", std::bind_front(&Learner::apply_gradients, this))) {
  if (job_.optimizer().has_ema_decay()) average_.emplace(model_, job_.optimizer().ema_decay());
}

std::shared_ptr<nn::Layer> Learner::averaged_model() const {
  return average_ ? average_->model_at(steps_done_) : nullptr;
}

int64_t Learner::total_steps() const {
  return steps_done_ + sampler_.steps_left(position_, job_.train().epochs());
}

void Learner::move_to(int64_t steps_done, data::Position position) {
  steps_done_ = steps_done;
  // The data may have been allowed to shrink.
  const bool is_past_end = position.examples_done >= rows_.size();
  position_ = is_past_end ? data::Position{position.epochs_done + 1, 0} : position;
}

nn::State Learner::state() const {
  nn::State state = model_.state();
  state.insert(state.end(), optimizer_.state().begin(), optimizer_.state().end());
  if (average_) std::ranges::copy(average_->state(), std::back_inserter(state));
  return state;
}

Tensors Learner::compute_gradients(const Tensors& inputs) {
  const Tensors features(inputs.begin(), inputs.end() - 2);
  const Tensor& labels = inputs[features.size()];
  Tensor losses;
  auto [loss, gradients] = grad(
      [&] {
        losses = cross_entropy(model_(features)[0], labels);
        return multiply(sum_rows(losses), inputs.back());
      },
      parameters_);
  for (size_t i = 0; i < gradients.size(); ++i)
    gradients[i] = consolidate(gradients[i], parameters_[i]);
  Tensors outputs = LossAndGradients{loss, gradients}.flatten();
  outputs.insert(outputs.begin(), losses);
  return outputs;
}

Tensors Learner::apply_gradients(const Tensors& inputs) const {
  const auto [loss, gradients] = LossAndGradients::unflatten(inputs);
  if (average_) average_->before_update(gradients);
  return {optimizer_.update(loss, gradients)};
}

std::pair<LossAndGradients, Tensor> Learner::run_piece(int64_t piece, int64_t pieces) {
  const int64_t batch_size = sampler_.batch_size(position_);
  const data::Range share = data::share_of(batch_size, piece, pieces);
  Tensors inputs = rows_.batch(sampler_.examples(position_, share), hardware_.device).flatten();
  // Each piece is weighted by the global count, so the pieces simply add up, even empty ones.
  inputs.push_back(Tensor::scalar(1 / static_cast<float>(batch_size), hardware_.device));

  model_.set_training(true);
  model_.seek({job_.seed(), steps_done_ + 1, share.begin});
  const Tensors outputs = compute_gradients_(inputs);
  return {LossAndGradients::unflatten(std::span(outputs).subspan(1)), outputs[0]};
}

StepOutcome Learner::step(Group& group) {
  const ProfileSpan span("step");
  const LossAndGradients total =
      sum_over_batch([&](int64_t piece, int64_t pieces) { return run_piece(piece, pieces).first; },
                     job_.train().lanes(), group, hardware_.communicator.get());

  const int64_t step = steps_done_ + 1;
  const double rate =
      optim::learning_rate(job_.optimizer(), {step, position_.epochs_done + 1, total_steps()});
  optimizer_.begin_step(step, rate);
  if (average_) average_->begin_step(step);
  if (std::isnan(apply_gradients_(total.flatten())[0].item())) report_divergence(group);
  const StepOutcome outcome{total.loss.item(), rate, sampler_.batch_size(position_)};
  move_to(step, sampler_.after_batch(position_));
  return outcome;
}

void Learner::report_divergence(Group& group) {
  // No weight has changed, so running the pieces again gives the same losses.
  const int64_t pieces = std::max(job_.train().lanes(), group.size());
  const data::Range my_pieces = data::share_of(pieces, group.rank(), group.size());
  std::vector<int64_t> mine;
  for (int64_t piece = my_pieces.begin; piece < my_pieces.end; ++piece) {
    const std::vector<float> losses = run_piece(piece, pieces).second.to_vector<float>();
    const std::vector<int64_t> examples =
        sampler_.examples(position_, data::share_of(sampler_.batch_size(position_), piece, pieces));
    for (size_t i = 0; i < losses.size(); ++i) {
      if (!std::isfinite(losses[i])) mine.push_back(examples[i]);
    }
  }
  std::vector<int64_t> suspects = load_all<int64_t>(join(group.exchange(bytes_of(mine)), ""));
  const char* finding = "the loss is not finite for";
  if (suspects.empty()) {
    finding = "the total loss or a gradient is not finite for the batch of";
    suspects = sampler_.examples(position_, {0, sampler_.batch_size(position_)});
  }
  constexpr size_t kMostNamed = 5;
  std::vector<std::string> origins;
  for (size_t i = 0; i < std::min(suspects.size(), kMostNamed); ++i) {
    origins.push_back(rows_.origin(suspects[i]));
  }
  if (suspects.size() > kMostNamed)
    origins.push_back(fmt::format("and {} more", suspects.size() - kMostNamed));
  throw SharedError(DivergedError(
      "diverged at step {}: {} {}. The step was not applied. Try a lower optimizer.learning_rate, "
      "or set optimizer.clip_norm",
      steps_done_ + 1, finding, join(origins)));
}

}  // namespace lockstep::job
