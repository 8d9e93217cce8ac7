#include "trainer/train/step.h"

#include <cmath>

#include "base/bytes.h"
#include "base/text.h"
#include "trainer/data/labels.h"
#include "trainer/graph/grad.h"
#include "trainer/kernels/math.h"
#include "trainer/model/objective.h"
#include "trainer/ops/elementwise.h"
#include "trainer/ops/embedding.h"
#include "trainer/ops/shape.h"
#include "trainer/train/gradient_buffer.h"

namespace lockstep::job {
namespace {

Precision precision_of(const config::Train& settings) {
  if (settings.precision() == config::Train::BF16) return Precision::kBf16;
  return settings.precision() == config::Train::TF32 ? Precision::kTf32 : Precision::kF32;
}

}  // namespace

TrainStep::TrainStep(const config::LoadedJob& config, const data::Summary& summary,
                     const data::Dataset& training_rows, const Hardware& hardware,
                     const CompileMode& compile_mode)
    : job_(config.job),
      rows_(training_rows),
      loss_factor_(data::loss_factor(summary)),
      hardware_(hardware),
      feed_(data::Feed::of(job_, rows_)),
      model_(config, summary, feed_->batch({}, {}, hardware.device)),
      carried_(job_.train().batch_size(), model_.carried_widths(), hardware.device),
      parameters_(nn::tensors_of(model_.parameters())),
      optimizer_(job_.optimizer(), model_.parameters()),
      compute_gradients_(compile_mode.for_training(
          "gradient", std::bind_front(&TrainStep::compute_gradients, this))),
      apply_gradients_(
          compile_mode.for_training("update", std::bind_front(&TrainStep::apply_gradients, this))) {
  if (job_.train().lanes() > 1 || hardware.communicator) hand_over_.emplace(hardware.device);
  if (job_.optimizer().has_ema_decay())
    average_.emplace(model_, job_.optimizer().ema_decay(), job_.optimizer().ema_debias());
}

std::shared_ptr<nn::Layer> TrainStep::averaged_model() const {
  return average_ ? average_->model_at(steps_done_) : nullptr;
}

int64_t TrainStep::total_steps() const {
  return steps_done_ + feed_->pace().steps_left(position_, job_.train().epochs());
}

void TrainStep::move_to(int64_t steps_done, data::Position position) {
  steps_done_ = steps_done;
  position_ = feed_->pace().within(position);
}

nn::State TrainStep::state() const {
  nn::State state = model_.state();
  state.insert(state.end(), optimizer_.state().begin(), optimizer_.state().end());
  if (average_) std::ranges::copy(average_->state(), std::back_inserter(state));
  return state;
}

Tensors TrainStep::empty_inputs() const {
  return carried_.inputs_for(feed_->batch({}, {}, hardware_.device), 0);
}

nn::State TrainStep::carried_state() const {
  nn::State state;
  for (const std::string& layer : model_.carrier_names()) {
    state.push_back(
        {std::string(checkpoint::kCarriedPrefix) + layer, carried_.tensors()[state.size()]});
  }
  return state;
}

void TrainStep::share_carried_state(Group& group) const {
  const int64_t pieces = piece_count(group);
  const Range mine = share_of(pieces, group.rank(), group.size());
  carried_.share(group, {rows_of(mine.begin, pieces).begin, rows_of(mine.end - 1, pieces).end});
}

int64_t TrainStep::piece_count(const Group& group) const {
  return std::max(job_.train().lanes(), group.size());
}

Range TrainStep::rows_of(int64_t piece, int64_t pieces) const {
  return share_of(feed_->row_count(position_), piece, pieces);
}

Tensors TrainStep::compute_gradients(const Tensors& inputs) {
  const auto labels = inputs.end() - 2;
  Tensors outputs;
  auto [loss, gradients] = grad(
      [&] {
        outputs = model_({inputs.begin(), labels});
        outputs[0] = losses_of(config::task_of(job_), outputs[0], *labels);
        return multiply(sum_rows(outputs[0]), inputs.back());
      },
      parameters_,
      [&](size_t i, Gradient& gradient) {
        gradient = consolidate(gradient, parameters_[i]);
        if (hand_over_ && gradient.sparse.empty())
          hand_over_->add(static_cast<int64_t>(i), gradient.dense);
      });
  if (hand_over_) hand_over_->finish(loss);
  std::ranges::copy(LossAndGradients{loss, gradients}.flatten(), std::back_inserter(outputs));
  return outputs;
}

Tensors TrainStep::apply_gradients(const Tensors& inputs) const {
  const auto [loss, gradients] = LossAndGradients::unflatten(inputs);
  if (average_) average_->before_update(gradients);
  return {optimizer_.update(loss, gradients)};
}

data::Batch TrainStep::take_batch(Range rows) {
  std::optional<BuiltBatch> built = std::exchange(built_ahead_, std::nullopt);
  if (built && built->position == position_ && built->rows == rows) return std::move(built->batch);
  return feed_->batch(position_, rows, hardware_.device);
}

void TrainStep::build_batch_ahead(int64_t piece, int64_t pieces) {
  const data::Position next = feed_->pace().after_batch(position_);
  const Range rows = share_of(feed_->row_count(next), piece, pieces);
  built_ahead_ = {next, rows, feed_->batch(next, rows, hardware_.device)};
}

std::pair<LossAndGradients, Tensor> TrainStep::run_piece(int64_t piece, int64_t pieces,
                                                         GradientSum* sum) {
  const Range rows = rows_of(piece, pieces);
  const data::Batch batch = take_batch(rows);
  Tensors inputs = carried_.inputs_for(batch, rows.begin);
  // Each piece is weighted by the global count, so the pieces simply add up, even empty ones.
  const float weight = 1 / static_cast<float>(feed_->label_count(position_));
  inputs.insert(inputs.end(), {batch.labels, Tensor::scalar(weight, hardware_.device)});

  const PrecisionScope precision(precision_of(job_.train()));
  model_.set_training(true);
  model_.seek({job_.seed(), steps_done_ + 1, rows.begin});
  const auto program = [&] { return compute_gradients_(inputs); };
  const Tensors outputs =
      hand_over_ && sum != nullptr
          ? hand_over_->run(program, std::bind_front(&GradientSum::add_bucket, sum))
          : program();
  carried_.keep(std::span(outputs).subspan(1), rows.begin);
  return {LossAndGradients::unflatten(std::span(outputs).subspan(1 + carried_widths().size())),
          outputs[0]};
}

StepOutcome TrainStep::step(Group& group) {
  const ProfileSpan span("step");
  GradientSum sum(job_.train().lanes(), group, hardware_.communicator.get());
  for (int64_t piece = sum.my_pieces().begin; piece < sum.my_pieces().end; ++piece) {
    sum.end_piece(run_piece(piece, sum.piece_count(), &sum).first);
  }
  if (hardware_.device != Device::kCpu) build_batch_ahead(sum.my_pieces().begin, sum.piece_count());
  const LossAndGradients total = sum.total();

  const int64_t step = steps_done_ + 1;
  const double rate = optim::learning_rate(
      job_.optimizer(), {step, position_.epochs_done + 1, total_steps()}, bridge_);
  optimizer_.begin_step(step, rate);
  if (average_) average_->begin_step(step);
  const std::vector<float> factor_and_loss =
      items_of({apply_gradients_(total.flatten())[0], total.loss});
  if (std::isnan(factor_and_loss[0])) report_divergence(group);
  const StepOutcome outcome{loss_factor_ * factor_and_loss[1], rate, feed_->label_count(position_)};
  move_to(step, feed_->pace().after_batch(position_));
  carried_.advance();
  if (position_.examples_done == 0) carried_.reset();
  return outcome;
}

void TrainStep::report_divergence(Group& group) {
  // No weight has changed, so running the pieces again gives the same losses.
  const int64_t pieces = piece_count(group);
  const Range my_pieces = share_of(pieces, group.rank(), group.size());
  std::vector<int64_t> mine;
  for (int64_t piece = my_pieces.begin; piece < my_pieces.end; ++piece) {
    const std::vector<float> losses = run_piece(piece, pieces).second.to_vector<float>();
    const std::vector<int64_t> examples = feed_->examples(position_, rows_of(piece, pieces));
    for (size_t i = 0; i < losses.size(); ++i) {
      if (!std::isfinite(losses[i])) mine.push_back(examples[i]);
    }
  }
  std::vector<int64_t> suspects = load_all<int64_t>(join(group.exchange(bytes_of(mine)), ""));
  const char* finding = "the loss is not finite for";
  if (suspects.empty()) {
    finding = "the total loss or a gradient is not finite for the batch of";
    suspects = feed_->examples(position_, rows_of(0, 1));
  }
  suspects.erase(std::ranges::unique(suspects).begin(), suspects.end());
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
