#pragma once

#include <memory>

#include "trainer/nn/layer.h"
#include "trainer/optim/parameters.h"

namespace lockstep::optim {

/// An exponential moving average of a model's parameters, kept in a deep copy of the model.
///
/// A row catches up only just before its weights change (see checkpoint/lazy_average.h), so the
/// cost for a table follows the rows that a step touches.
class WeightAverage {
 public:
  /// The model must be built. Before the first step, the average is its present weights. Its
  /// `frozen` ones are their own averages, and are never copied.
  WeightAverage(const nn::Layer& model, double decay, bool debias = true, Tensors frozen = {});

  /// Sets the step that the next `before_update` belongs to. Steps count from 1.
  void begin_step(int64_t step) const;
  /// Call before the optimizer applies these rows of the tables, which must be summed.
  void before_update(const ParameterList& parameters, const std::vector<SparseRows>& tables) const;

  /// A new model that holds the averages as of `steps_done`. Nothing is written back, because a run
  /// that was evaluated would then round differently from one that was not.
  /// It has no averages of the `sharded` weights, which are too large to copy: see `rows_at`.
  std::shared_ptr<nn::Layer> model_at(int64_t steps_done, const Tensors& sharded = {}) const;
  /// Those rows of the average of one of the model's weights.
  Tensor rows_at(int64_t steps_done, const Tensor& weight, const Tensor& ids) const;

  /// The copy's own tensors, and the rows' steps, under keys that start with "ema.".
  nn::State state() const;

 private:
  double decay_;
  bool debias_;
  Tensors weights_;
  Tensors frozen_;
  std::shared_ptr<nn::Layer> copy_;
  nn::State averages_;
  /// One for each parameter.
  Tensors row_steps_;
  Tensor steps_done_;
};

}  // namespace lockstep::optim
