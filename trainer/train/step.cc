#include "trainer/train/step.h"

#include <cmath>

#include <map>
#include "base/bytes.h"
#include "base/text.h"
#include "checkpoint/persistability.h"
#include "comm/deadline.h"
#include "trainer/compile/trace.h"
#include "trainer/data/labels.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/graph/grad.h"
#include "trainer/kernels/digest.h"
#include "trainer/model/objective.h"
#include "trainer/ops/elementwise.h"
#include "trainer/ops/embedding.h"
#include "trainer/ops/shape.h"
#include "trainer/optim/groups.h"
#include "trainer/train/gradient_buffer.h"
#include "trainer/train/run_length.h"

namespace lockstep::job {
namespace {

/// Takes a table's rows off the front of a program's inputs or outputs.
SparseRows take_rows(std::span<const Tensor>& tensors, bool has_sources = true) {
  SparseRows rows{tensors[0], tensors[1], has_sources ? tensors[2] : Tensor()};
  tensors = tensors.subspan(has_sources ? 3 : 2);
  return rows;
}

void append_rows(Tensors& tensors, const SparseRows& rows) {
  tensors.insert(tensors.end(), {rows.ids, rows.values});
  if (rows.sources.defined()) tensors.push_back(rows.sources);
}

Sharding sharding_of(const comm::Communicator* communicator) {
  return communicator != nullptr ? Sharding{communicator->rank(), communicator->size()}
                                 : Sharding();
}

/// The key of one of the saved tensors in `state` that `program` overwrites, or else empty.
std::string find_overwritten(const compile::Program& program, const nn::State& state) {
  for (const Node& node : program.graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.op.info().overwritten_inputs.contains(i)) continue;
      for (const auto& [key, tensor, trainable] : state) {
        if (tensor.id() == node.inputs[i].id() && checkpoint::is_persistable(tensor.name()))
          return key;
      }
    }
  }
  return "";
}

Tensor named_scalar(std::string name, Device device) {
  Tensor scalar = Tensor::scalar(0, device);
  scalar.set_name(std::move(name));
  return scalar;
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
      model_(config, summary, feed_->batch({}, {}, hardware.device),
             sharding_of(hardware.communicator.get())),
      frozen_(optim::freeze_groups(config, model_)),
      work_(job_, model_.output_specs().back().width()),
      carried_(job_.train().batch_size(), model_.carried_widths(), hardware.device),
      label_weight_tensor_(named_scalar("label_weight", hardware.device)),
      parameters_(list_parameters()),
      optimizer_(job_.optimizer(), parameters_),
      gradients_(parameters_, job_.train().lanes(), hardware.communicator.get()),
      table_rows_(std::ranges::count(parameters_.all(), optim::GradientKind::kSparse,
                                     &optim::Parameter::kind),
                  gradients_.lanes(), hardware.device, hardware.communicator.get()),
      compute_gradients_(compile_mode.for_training(
          "gradient", std::bind_front(&TrainStep::compute_gradients, this))),
      apply_gradients_(
          compile_mode.for_training("update", std::bind_front(&TrainStep::apply_gradients, this))) {
  begin_average();
}

void TrainStep::begin_average() {
  if (const config::Optimizer& settings = job_.optimizer(); settings.has_ema_decay())
    average_.emplace(model_, settings.ema_decay(), settings.ema_debias(), nn::tensors_of(frozen_));
}

std::shared_ptr<nn::Layer> TrainStep::averaged_model() const {
  return average_ ? average_->model_at(steps_done_, model_.sharded_weights()) : nullptr;
}

std::vector<RowSource> TrainStep::row_sources(bool averaged) const {
  std::vector<RowSource> sources;
  for (const Tensor& weight : model_.sharded_weights()) {
    if (averaged && average_) {
      sources.emplace_back(
          std::bind_front(&optim::WeightAverage::rows_at, &*average_, steps_done_, weight));
    } else {
      sources.emplace_back(std::bind_front(embedding, weight));
    }
  }
  return sources;
}

int64_t TrainStep::total_steps() const {
  return last_step_of(job_, feed_->pace(), steps_done_, position_);
}

bool TrainStep::is_logged(int64_t step) const {
  return step % job_.train().log_every() == 0 || step == total_steps();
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

void TrainStep::share_carried_state() const {
  comm::Communicator* const communicator = hardware_.communicator.get();
  if (communicator == nullptr || carried_widths().empty()) return;
  communicator->all_gather([&](int owner) {
    const Range held = share_of(lanes(), owner, communicator->size());
    return carried_.kept(
        {rows_of(held.begin, position_).begin, rows_of(held.end - 1, position_).end});
  });
}

optim::ParameterList TrainStep::list_parameters() {
  const bool is_bf16 = precision_of(job_.train()) == Precision::kBf16;
  nn::State probed = model_.parameters();
  const size_t trained = probed.size();
  // Of the frozen weights, those that products read get a BF16 copy, and tables do not.
  if (is_bf16) probed.insert(probed.end(), frozen_.begin(), frozen_.end());
  std::vector<optim::ParameterList::Use> uses;
  const auto probe = [&](const Tensors& inputs) {
    const ContextScope precision(context_with(precision_of(job_.train())));
    uses.clear();
    grad([&] { return forward(inputs)[0]; }, nn::tensors_of(probed),
         [&](size_t i, Gradient& gradient) {
           const bool is_sparse = !gradient.sparse.empty() && !gradient.dense.defined();
           uses.push_back(
               {i, is_sparse ? optim::GradientKind::kSparse : optim::GradientKind::kDense});
           if (model_.sharded_index(probed[i].tensor))
             uses.back().kind = optim::GradientKind::kSharded;
           gradient = {};
         });
    return Tensors();
  };
  const data::Batch batch = feed_->batch({}, {}, hardware_.device);
  const Tensors inputs = batch.with_targets(model_.with_blank_rows(carried_.inputs_for(batch, 0)));
  // A trace computes nothing, but a model that reads its values has to be run.
  if (const compile::Trace traced = compile::trace(probe, inputs); traced.program) {
    state_changed_by_lanes_ = find_overwritten(*traced.program, model_.state());
  } else {
    probe(inputs);
  }

  const auto of_frozen =
      std::ranges::stable_partition(uses, [&](const auto& use) { return use.parameter < trained; });
  optim::ParameterList parameters(model_.parameters(), {uses.begin(), of_frozen.begin()}, is_bf16);
  for (const auto [index, kind] : of_frozen) {
    if (kind == optim::GradientKind::kDense) parameters.copy_frozen(probed[index]);
  }
  probed.clear();  // Its handles hold the weights' first memory.
  model_.rebind(parameters.weights());
  release_spare_memory(hardware_.device);
  return parameters;
}

Tensors TrainStep::forward(const Tensors& inputs) {
  Tensors outputs = model_.losses(inputs);
  outputs[0] = multiply(outputs[0], label_weight_tensor_);
  return outputs;
}

Tensors TrainStep::compute_gradients(const Tensors& inputs) {
  const ContextScope precision(context_with(precision_of(job_.train())));
  GradientBuffer::Writer writer(gradients_);
  std::map<size_t, Tensors> rows_by_table;
  const Tensors variables = model_.with_fetched_rows(parameters_.weights(), inputs);
  const auto take = [&](size_t i, Gradient& gradient) {
    const optim::Parameter& parameter = parameters_.all()[i];
    if (parameter.kind == optim::GradientKind::kDense) {
      writer.write(i, dense_gradient(gradient, parameter.weight));
    } else if (const ShardedTable* table = model_.sharded_table_of(parameter.key)) {
      rows_by_table[i] = {sum_by_fetched_row(gradient, *table, variables[i])};
    } else if (!gradient.dense.defined()) {
      append_rows(rows_by_table[i], joined_rows(gradient.sparse, parameter.weight));
    } else {
      throw InputError(
          "{} was only looked up when the model was built, and is now used whole. Use it in the "
          "same ways for every batch, an empty one included",
          parameter.key);
    }
    gradient = {};
  };
  Tensors outputs;
  grad([&] { return (outputs = forward(inputs))[0]; }, variables, take);
  writer.write_loss(outputs[0]);
  outputs.erase(outputs.begin());
  for (const auto& [parameter, rows] : rows_by_table)
    outputs.insert(outputs.end(), rows.begin(), rows.end());
  return outputs;
}

Tensors TrainStep::apply_gradients(const Tensors& inputs) const {
  std::vector<SparseRows> rows_by_table;
  std::span<const Tensor> rest = inputs;
  for (size_t replicated = 0; const Tensor& table : tables()) {
    const bool is_split = model_.sharded_index(table).has_value();
    SparseRows& rows = rows_by_table.emplace_back(take_rows(rest, !is_split));
    if (is_split) {
      rows = joined_rows({rows}, table);
    } else {
      rows.lane_starts = table_rows_.lane_starts(replicated++);
    }
  }
  if (average_) {
    for (SparseRows& rows : rows_by_table) rows = sum_by_id({rows});
    average_->before_update(parameters_, rows_by_table);
  }
  const auto [clip_factor, norm] = optimizer_.update(
      gradients_.loss(), gradients_.gradients(), rows_by_table, [&](const Tensor& squares) {
        return gather_over_ranks(squares, hardware_.communicator.get());
      });
  store(gradients_.clip_factor(), clip_factor);
  store(gradients_.gradient_norm(), norm);
  return {};
}

Range TrainStep::rows_of(int64_t lane, data::Position position) const {
  return share_of(feed_->row_count(position), lane, gradients_.lanes());
}

data::Batch TrainStep::take_batch(Range rows) {
  std::optional<BuiltBatch> built = std::exchange(built_ahead_, std::nullopt);
  if (built && built->position == position_ && built->rows == rows) return std::move(built->batch);
  return feed_->batch(position_, rows, hardware_.device);
}

void TrainStep::build_batch_ahead() {
  const data::Position next = feed_->pace().after_batch(position_);
  const Range rows = rows_of(gradients_.my_lanes().begin, next);
  built_ahead_ = {next, rows, feed_->batch(next, rows, hardware_.device)};
}

std::unique_ptr<TrainStep::Order> TrainStep::order_rows(Group& group, data::Position position,
                                                        Range lanes, int64_t most_lanes) const {
  std::vector<data::Batch> batches;
  for (int64_t lane = lanes.begin; lane < lanes.end; ++lane)
    batches.push_back(feed_->batch(position, rows_of(lane, position), hardware_.device));
  RowExchange rows(model_.sharded_tables(), hardware_, group, batches, most_lanes);
  for (data::Batch& batch : batches) batch.id_words.clear();
  return std::make_unique<Order>(Order{position, lanes, std::move(batches), std::move(rows)});
}

std::unique_ptr<TrainStep::Order> TrainStep::order_step(Group& group,
                                                        data::Position position) const {
  return order_rows(group, position, gradients_.my_lanes(),
                    (lanes() + group.size() - 1) / group.size());
}

Tensors TrainStep::run_lane(int64_t lane) {
  const Range rows = rows_of(lane, position_);
  const size_t ordered = order_ ? lane - order_->lanes.begin : 0;
  const data::Batch batch = order_ ? order_->batches.at(ordered) : take_batch(rows);
  work_.add_lane(batch);
  Tensors inputs = carried_.inputs_for(batch, rows.begin);
  if (order_) std::ranges::copy(order_->rows.inputs_for(ordered), std::back_inserter(inputs));
  inputs = batch.with_targets(std::move(inputs));
  model_.set_training(true);
  model_.seek({job_.seed(), steps_done_ + 1, rows.begin});
  Tensors outputs = compute_gradients_(inputs);
  carried_.keep(std::span(outputs).subspan(1), rows.begin);
  if (fault_seam) fault_seam(*this, gradients_.gradients());
  return outputs;
}

void TrainStep::keep_table_gradients(int64_t lane, std::span<const Tensor> outputs) {
  std::vector<SparseRows> replicated;
  for (const Tensor& table : tables()) {
    if (const std::optional<size_t> sharded = model_.sharded_index(table)) {
      order_->rows.keep_gradient(lane - order_->lanes.begin, *sharded, outputs.front());
      outputs = outputs.subspan(1);
    } else {
      replicated.push_back(take_rows(outputs));
    }
  }
  table_rows_.add_lane(replicated);
}

std::vector<SparseRows> TrainStep::send_table_gradients(Group& group) {
  const std::vector<SparseRows> replicated = table_rows_.gather(group);
  std::vector<SparseRows> all;
  for (auto next = replicated.begin(); const Tensor& table : tables()) {
    const std::optional<size_t> sharded = model_.sharded_index(table);
    all.push_back(sharded ? order_->rows.send_gradients(*sharded) : *next++);
  }
  return all;
}

TrainStep::Rehearsal TrainStep::rehearse(Group& group, int64_t lane) {
  prepare_step();
  if (is_sharded()) {
    order_ = order_rows(group, position_, {lane, lane + 1}, 1);
    order_->rows.fetch(row_sources());
  }
  const Stopwatch running;
  const Tensors outputs = run_lane(lane);
  MemoryParts parts = {gradients_.gradients().bytes(), gradients_.loss().bytes()};
  for (const Tensor& output : outputs) parts.emplace_back(output.bytes());
  return {digest(hardware_.device, parts), running.seconds()};
}

void TrainStep::prepare_step() {
  if (steps_taken_ == 0) parameters_.refresh_copies();  // A resume has loaded the weights by now.
  // Each lane is weighted by the global count, so the lanes simply add up, even empty ones.
  const float weight = 1 / static_cast<float>(feed_->label_count(position_));
  if (std::exchange(label_weight_, weight) != weight)
    label_weight_tensor_.upload(std::vector{weight});
  // Memory that no step has used for so long was an evaluation's, or a batch's of a rare size.
  constexpr uint64_t kIdleSteps = 256;
  if (++steps_taken_ % kIdleSteps == 0) release_idle_memory(hardware_.device);
}

StepOutcome TrainStep::step(
    Group& group, const std::function<void(const Tensor&, const Tensor&)>& before_update) {
  const ProfileSpan span("step");
  prepare_step();
  table_rows_.begin_step();
  if (is_sharded()) {
    order_ = std::move(next_order_);
    if (!order_ || order_->position != position_) order_ = order_step(group, position_);
    order_->rows.fetch(row_sources());
  }
  for (int64_t lane = gradients_.my_lanes().begin; lane < gradients_.my_lanes().end; ++lane) {
    comm::give_way_to_halt();
    gradients_.begin_lane(lane);
    const Tensors outputs = run_lane(lane);
    gradients_.end_lane();
    keep_table_gradients(lane, std::span(outputs).subspan(1 + carried_widths().size()));
  }
  share_carried_state();
  if (hardware_.device != Device::kCpu && !is_sharded()) build_batch_ahead();
  const std::vector<SparseRows> gathered = send_table_gradients(group);
  // While a GPU still works on this step, and the gradients are on their way.
  if (is_sharded()) next_order_ = order_step(group, feed_->pace().after_batch(position_));
  if (hardware_.communicator) {
    const ProfileSpan waiting("sum over ranks");
    hardware_.communicator->wait();
  }

  const int64_t step = steps_done_ + 1;
  const double rate = optim::learning_rate(
      job_.optimizer(), {step, position_.epochs_done + 1, total_steps()}, bridge_);
  const bool needs_norm = is_logged(step);
  optimizer_.begin_step(step, rate, needs_norm);
  if (average_) average_->begin_step(step);
  Tensors inputs;
  for (size_t i = 0; i < gathered.size(); ++i) {
    if (before_update) before_update(tables()[i], gathered[i].ids);
    append_rows(inputs, gathered[i]);
  }
  apply_gradients_(inputs);
  const auto [loss, clip_factor, norm] = gradients_.read_scalars();
  if (std::isnan(clip_factor)) report_divergence(group);
  const StepOutcome outcome{
      loss_factor_ * loss, rate, needs_norm ? norm : 0,
      work_.end_step(job_.data().has_next_token() ? feed_->label_count(position_)
                                                  : feed_->row_count(position_))};
  move_to(step, feed_->pace().after_batch(position_));
  carried_.advance();
  if (position_.examples_done == 0) carried_.reset();
  return outcome;
}

void TrainStep::report_divergence(Group& group) {
  // No weight has changed, so running the lanes again gives the same losses.
  if (order_) order_->rows.fetch(row_sources());
  std::vector<int64_t> mine;
  for (int64_t lane = gradients_.my_lanes().begin; lane < gradients_.my_lanes().end; ++lane) {
    const std::vector<float> losses = run_lane(lane)[0].to_vector<float>();
    const std::vector<int64_t> examples = feed_->examples(position_, rows_of(lane, position_));
    for (size_t i = 0; i < losses.size(); ++i) {
      if (!std::isfinite(losses[i])) mine.push_back(examples[i]);
    }
  }
  std::vector<int64_t> suspects = load_all<int64_t>(join(group.exchange(bytes_of(mine)), ""));
  const char* finding = "the loss is not finite for";
  if (suspects.empty()) {
    finding = "the total loss or a gradient is not finite for the batch of";
    suspects = feed_->examples(position_, {0, feed_->row_count(position_)});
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
