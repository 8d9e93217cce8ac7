#include "trainer/optim/optimizer.h"

#include <algorithm>
#include <cmath>

#include "config/job.pb.h"
#include "trainer/graph/apply.h"
#include "trainer/ops/embedding.h"
#include "trainer/ops/update.h"
#include "trainer/optim/groups.h"

namespace lockstep::optim {
namespace {

GroupFactors factors_of(const config::Optimizer& settings, const Parameter& parameter) {
  const bool is_spared = settings.adamw().only_matrices() && parameter.weight.shape().size() < 2;
  return {static_cast<float>(group_of(settings, parameter.key).learning_rate_scale()),
          is_spared ? 0.0F : 1.0F};
}

/// Undefined if they change nothing.
Tensor factors_tensor(const std::vector<GroupFactors>& rows, Device device) {
  if (std::ranges::count(rows, GroupFactors()) == std::ssize(rows)) return {};
  std::vector<float> values;
  for (const GroupFactors& row : rows)
    values.insert(values.end(), {row.learning_rate, row.weight_decay});
  Tensor factors = Tensor::from(GroupFactors::spec(std::ssize(rows), device), values);
  factors.set_name("optimizer.group_factors");
  return factors;
}

/// For the flat buffer, whose order is backward's and mixes the groups, and then for each table.
Tensors group_factors_of(const config::Optimizer& settings, const ParameterList& parameters) {
  constexpr int64_t kBlock = GroupFactors::kBlock;
  const Device device = parameters.flat_weights().device();
  std::vector<GroupFactors> blocks(parameters.flat_weights().size() / kBlock);
  Tensors tensors(1);
  for (const Parameter& parameter : parameters.all()) {
    const GroupFactors factors = factors_of(settings, parameter);
    if (parameter.kind != GradientKind::kDense) {
      tensors.push_back(factors_tensor({factors}, device));
      continue;
    }
    for (int64_t i = parameter.place.begin; i < parameter.place.end; i += kBlock)
      blocks[i / kBlock] = factors;
  }
  tensors[0] = factors_tensor(blocks, device);
  return tensors;
}

}  // namespace

Optimizer::Rule Optimizer::rule_for(const config::Optimizer& settings) {
  const auto adam = [](const auto& given, float AdamUpdate::* decay) {
    AdamUpdate op{given.beta1(), given.beta2(), static_cast<float>(given.epsilon())};
    op.*decay = static_cast<float>(given.weight_decay());
    return Rule{op, {"first_moment", "second_moment"}, op.beta1, op.beta2};
  };
  if (settings.has_adam()) return adam(settings.adam(), &AdamUpdate::weight_decay);
  if (settings.has_adamw()) return adam(settings.adamw(), &AdamUpdate::decoupled_decay);
  if (settings.has_adagrad()) {
    return {AdagradUpdate{static_cast<float>(settings.adagrad().epsilon()),
                          static_cast<float>(settings.adagrad().weight_decay())},
            {"squared_sum"}};
  }
  const SgdUpdate sgd{static_cast<float>(settings.sgd().momentum()),
                      static_cast<float>(settings.sgd().weight_decay())};
  return {sgd, std::vector<std::string>(sgd.moments(), "velocity")};
}

Optimizer::Optimizer(const config::Optimizer& settings, const ParameterList& parameters)
    : rule_(rule_for(settings)),
      clip_norm_(static_cast<float>(settings.clip_norm())),
      group_factors_(group_factors_of(settings, parameters)),
      step_values_(Tensor::zeros(StepValues::spec(parameters.flat_weights().device()))) {
  step_values_.set_name("optimizer.step_values");
  const auto add_target = [&](const Tensor& weight, const Tensor& copy) {
    targets_.push_back({weight, copy.defined() ? copy : weight});
    for (const std::string& moment : rule_.moments) {
      targets_.back().push_back(Tensor::zeros(weight.spec()));
      targets_.back().back().set_name("optimizer." + moment);
    }
  };
  add_target(parameters.flat_weights(), parameters.flat_copies());
  for (const Parameter& parameter : parameters.all()) {
    const bool is_dense = parameter.kind == GradientKind::kDense;
    if (!is_dense) {
      add_target(parameter.weight, {});
      is_sharded_.push_back(parameter.kind == GradientKind::kSharded);
    }
    for (size_t i = 0; i < rule_.moments.size(); ++i) {
      const std::string key =
          fmt::format("{}{}.{}", checkpoint::kOptimizerPrefix, parameter.key, rule_.moments[i]);
      moments_.push_back({key, is_dense ? ParameterList::part_of(targets_[0][2 + i], parameter)
                                        : targets_.back()[2 + i]});
      moments_.back().tensor.set_name(key);
    }
  }
}

void Optimizer::begin_step(int64_t step, double learning_rate, bool needs_norm) const {
  const StepValues values{
      static_cast<float>(learning_rate), static_cast<float>(1 - std::pow(rule_.beta1, step)),
      static_cast<float>(std::sqrt(1 - std::pow(rule_.beta2, step))), needs_norm};
  step_values_.upload(values.to_vector());
}

Optimizer::Outcome Optimizer::update(const Tensor& loss, const Tensor& dense,
                                     std::vector<SparseRows> tables,
                                     const OverRanks& over_ranks) const {
  require(tables.size() + 1 == targets_.size(), "an update needs the rows of each table");
  // Clipping needs the sums. Without it, a CPU sums each row as it applies it, and the terms show
  // as well as the sums whether all is finite.
  const auto has_terms = [](const SparseRows& rows) {
    return rows.sources.defined() && !rows.is_summed;
  };
  const bool sums_later = clip_norm_ == 0 && loss.device() == Device::kCpu && !tables.empty() &&
                          std::ranges::all_of(tables, has_terms);
  const Tensor dense_squares = apply(SumOfSquares{}, {dense})[0];
  // From the values, or the squares, of each table.
  const auto factor_and_norm_with = [&](const Tensors& of_tables) {
    const SumOfSquares squares{.by_rows = !sums_later};
    Tensors common = {dense_squares};
    Tensors own;
    for (size_t i = 0; i < of_tables.size(); ++i)
      (is_sharded_[i] ? own : common).push_back(of_tables[i]);
    if (!own.empty()) common.push_back(over_ranks(apply(squares, own)[0]));
    return apply(ClipFactor{clip_norm_},
                 {loss, tables.empty() ? dense_squares : apply(squares, common)[0]});
  };
  Tensors values;
  for (SparseRows& rows : tables) {
    if (!sums_later) rows = sum_by_id({rows});
    values.push_back(rows.values);
  }
  const Tensors factor_and_norm = factor_and_norm_with(values);
  const Tensor& clip_factor = factor_and_norm[0];

  Tensors squares_of_sums;
  for (size_t i = 0; i < targets_.size(); ++i) {
    const SparseRows gradient = i == 0 ? SparseRows{.values = dense} : tables[i - 1];
    Tensors inputs = targets_[i];
    inputs.insert(inputs.end(), {step_values_, clip_factor, gradient.values, gradient.ids,
                                 gradient.sources, gradient.lane_starts, group_factors_[i]});
    std::erase_if(inputs, std::not_fn(&Tensor::defined));
    std::ranges::copy(apply(rule_.op, inputs), std::back_inserter(squares_of_sums));
  }
  return {clip_factor, (sums_later ? factor_and_norm_with(squares_of_sums) : factor_and_norm)[1]};
}

}  // namespace lockstep::optim
