#pragma once

#include <array>
#include <optional>
#include <string>
#include "trainer/nn/layer.h"
#include "trainer/ops/elementwise.h"
#include "trainer/ops/pool.h"
#include "trainer/ops/rnn/recurrence.h"

// The feed-forward layers. Each builds its tensors on its input's device.

namespace lockstep::nn {

/// Has `weight`, [rows, dim]. Takes ids, or weighted ids as UnpackIds does.
///
/// With a `split`, the weight is this rank's rows alone. The layer then looks ids up in a second
/// input: the rows that have been fetched for them.
class Embedding final : public LayerOf<Embedding> {
 public:
  struct Options {
    int64_t rows = 0;
    int64_t dim = 0;
    /// Defaults to 1 / dim.
    std::optional<float> init_range;
    std::optional<RowSplit> split;
    /// If defined, another embedding's weight, in the place of one of its own.
    Tensor shared;
  };
  Embedding(std::string name, Options options)
      : LayerOf(std::move(name)), options_(std::move(options)) {}

  void build_once(const Tensors& inputs) override;
  Tensors forward(const Tensors& inputs) override;

 private:
  Options options_;
  TensorSlot weight_ = TensorSlot::kNone;
};

/// Has `weight`, [units, inputs], and `bias`, [units].
///
/// Once it is built, it takes labels as a second input, and then gives what `output_loss` does.
class Linear final : public LayerOf<Linear> {
 public:
  struct Options {
    int64_t units = 0;
    Activation activation = Activation::kNone;
    bool bias = true;
    /// Defaults to 1 / sqrt(inputs).
    std::optional<float> init_range;
    /// In the place of random biases.
    std::optional<float> init_bias;
  };
  Linear(std::string name, Options options) : LayerOf(std::move(name)), options_(options) {}

  void build_once(const Tensors& inputs) override;
  Tensors forward(const Tensors& inputs) override;

 private:
  const Options options_;
  TensorSlot weight_ = TensorSlot::kNone;
  TensorSlot bias_ = TensorSlot::kNone;
};

class SequencePool final : public LayerOf<SequencePool> {
 public:
  explicit SequencePool(std::string name, PoolType pooltype = PoolType::kAverage,
                        float pad_value = 0)
      : LayerOf(std::move(name)), pooltype_(pooltype), pad_value_(pad_value) {}

  Tensors forward(const Tensors& inputs) override;

 private:
  const PoolType pooltype_;
  const float pad_value_;
};

/// Rows that are in no sequence are flat already, and pass as they are.
class Flatten final : public LayerOf<Flatten> {
 public:
  Flatten(std::string name, int64_t length) : LayerOf(std::move(name)), length_(length) {}

  Tensors forward(const Tensors& inputs) override;

 private:
  const int64_t length_;
};

/// Takes any number of inputs.
class Concat final : public LayerOf<Concat> {
 public:
  explicit Concat(std::string name) : LayerOf(std::move(name)) {}

  Tensors forward(const Tensors& inputs) override;
};

/// Joins its inputs, cuts each row into vectors of `dim`, and gives their PairwiseDots. An input
/// with a length other than 0 is flattened to that first.
class Interact final : public LayerOf<Interact> {
 public:
  Interact(std::string name, int64_t dim, std::vector<int64_t> lengths = {})
      : LayerOf(std::move(name)), dim_(dim), lengths_(std::move(lengths)) {}

  Tensors forward(const Tensors& inputs) override;

 private:
  const int64_t dim_;
  const std::vector<int64_t> lengths_;
};

/// Does nothing, and draws nothing, outside training.
class Dropout final : public LayerOf<Dropout> {
 public:
  Dropout(std::string name, float rate)
      : LayerOf(std::move(name)), rate_(this->name(), "rate", rate) {}

  void set_rate(float rate) { rate_.set(rate); }

  void build_once(const Tensors& inputs) override;
  Tensors forward(const Tensors& inputs) override;

 private:
  compile::Attr<float> rate_;
  TensorSlot state_ = TensorSlot::kNone;
};

/// A stack of LSTM or GRU layers over sequences. It gives the top layer's hidden state for each
/// row, with the reverse direction's beside it if there is one.
///
/// To go on where an earlier call ended, pass as a second input a row of `state_width` values for
/// each sequence. The states in which the sequences end are then a second output. That needs one
/// direction.
///
/// The parameters have PyTorch's names and layout: weight_ih_l0, bias_hh_l1_reverse, and so on.
class Recurrent final : public LayerOf<Recurrent> {
 public:
  struct Options {
    Cell cell = Cell::kLstm;
    int64_t units = 0;
    int layers = 1;
    bool bidirectional = false;
    /// Between layers, while training.
    float dropout = 0;
    /// Defaults to 1 / sqrt(units).
    std::optional<float> init_range;
  };

  Recurrent(std::string name, const Options& options)
      : LayerOf(std::move(name)),
        options_(options),
        dropout_(this->name(), "dropout", options.dropout) {}

  void set_dropout(float rate) { dropout_.set(rate); }

  int64_t state_width() const {
    return options_.layers * state_count(options_.cell) * options_.units;
  }

  void build_once(const Tensors& inputs) override;
  Tensors forward(const Tensors& inputs) override;

 private:
  int directions() const { return options_.bidirectional ? 2 : 1; }

  void check_inputs(const Tensors& inputs) const;

  const Options options_;
  compile::Attr<float> dropout_;
  /// For each layer and direction, the members of RecurrentWeights.
  std::vector<std::array<TensorSlot, 4>> weights_;
  TensorSlot dropout_state_ = TensorSlot::kNone;
};

}  // namespace lockstep::nn
