#include "tests/trainer/compile/random_graph.h"

#include <algorithm>

#include "trainer/graph/apply.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/graph/grad.h"
#include "trainer/kernels/random.h"
#include "trainer/ops/attention.h"
#include "trainer/ops/dropout.h"
#include "trainer/ops/elementwise.h"
#include "trainer/ops/embedding.h"
#include "trainer/ops/gates.h"
#include "trainer/ops/interaction.h"
#include "trainer/ops/linear.h"
#include "trainer/ops/loss.h"
#include "trainer/ops/norm.h"
#include "trainer/ops/output_loss.h"
#include "trainer/ops/pool.h"
#include "trainer/ops/positions.h"
#include "trainer/ops/rnn/recurrence.h"
#include "trainer/ops/shape.h"
#include "trainer/ops/update.h"

namespace lockstep {
namespace {

/// The width of every value, and the height of every table.
constexpr int64_t kSide = 7;
/// Four matrices, then two biases.
constexpr size_t kMatrices = 4;
constexpr size_t kParameters = 6;

}  // namespace

/// Grows a forward graph, one random op at a time.
class RandomGraph::Walk {
 public:
  Walk(const RandomGraph& graph, const Tensors& inputs)
      : state_(graph.state_),
        ids_(inputs[0]),
        labels_(inputs[2]),
        pairs_(inputs[3]),
        engine_(graph.seed_),
        values_{inputs[1]} {}

  Tensor loss() {
    for (int i = 0; i < 14; ++i) values_.push_back(next());
    Tensor total = sum_rows(cross_entropy(per_example(values_.back()), labels_));
    const Tensor single = matmul(per_example(pick()), constant({kSide, 1}));
    total =
        add(total, sum_rows(apply(ScalarLoss{static_cast<ScalarLossKind>(below(2))},
                                  {single, fill_like(cross_entropy(values_[0], labels_), 1)})[0]));
    if (below(4) == 0) total = add(total, output_loss(values_[0], state_[3], bias(), labels_)[0]);
    total = add(total, sum_rows(sum_rows(pick())));
    total = add(total, sum_rows(sum_columns(pick())));
    const Tensor pairs = pairwise_dots(activate(values_[1], Activation::kTanh), kSide);
    total = add(total, sum_rows(sum_columns(pairs)));
    return multiply(total, Tensor::scalar(0.05F, total.device()));
  }

  Tensor pick() { return values_[values_.size() - 1 - below(std::min<size_t>(values_.size(), 4))]; }

 private:
  size_t below(size_t limit) { return engine_() % limit; }
  Tensor matrix() { return state_[below(kMatrices)]; }
  Tensor bias() { return state_[kMatrices + below(kParameters - kMatrices)]; }
  Tensor constant(const Shape& shape) {
    return uniform_random(shape, ids_.device(), 0.3F, below(99));
  }
  Tensor pool(const Tensor& x) {
    if (below(7) == 0) return matmul(flatten(x, 2), constant({2 * kSide, kSide}));
    return sequence_pool(x, false, names_of(PoolType()).at(below(6)), 0.25F);
  }

  Tensor per_example(Tensor x) {
    while (!x.spec().levels.empty()) x = pool(x);
    return x;
  }

  Tensor pick_like(const Tensor& x) {
    Tensors alike;
    std::ranges::copy_if(values_, std::back_inserter(alike),
                         [&](auto& v) { return v.spec().is_like(x.spec()); });
    return alike.empty() ? x : alike[below(alike.size())];
  }

  /// Its weights are made of the square ones, by products with constants.
  Tensor recur(const Tensor& x) {
    const Recurrence form{static_cast<Cell>(below(2)), below(2) == 0};
    const int64_t gates = gate_count(form.cell) * kSide;

    const Tensor weight_hh = matmul(constant({gates, kSide}), state_[2]);
    const Tensor joined = concat({x, pick_like(x)});
    const RecurrentWeights weights{constant({gates, 2 * kSide}), weight_hh, constant({gates}),
                                   constant({gates})};
    if (x.spec().levels.size() == 2 || below(2) == 0) return recurrent(joined, weights, form);
    const Tensor initial = matmul(values_[0], constant({kSide, state_count(form.cell) * kSide}));
    return recurrent_from(initial, joined, weights, form)[0];
  }

  Tensor attend(const Tensor& x) {
    const Tensor segments = dense_embedding(matrix(), apply(FirstSegment{}, {x})[0]);
    const Tensor values = concat({activate(x, Activation::kTanh), segments});
    const Tensor turned = rotate(values, rotary_angles(token_positions(x), 2, 10));
    const AttentionForm form{2, 2, below(2) == 0, below(2) == 0 ? 0.3F : 0};
    return matmul(attention(form, {turned, turned, values}, state_.back()),
                  constant({2 * kSide, kSide}));
  }

  Tensor next() {
    const Tensor x = pick();
    const Tensor weight = matrix();
    const Tensor shift = bias();
    const auto kind = static_cast<Activation>(below(4));
    switch (below(17)) {
      case 0: return add(x, pick_like(x));
      case 1: return multiply(activate(x, Activation::kTanh), pick_like(x));
      case 2: return activate(x, kind);
      case 3: return activate(linear(x, weight, shift), kind);
      case 4: return activate(linear(x, weight), kind);
      case 5: return add_bias(matmul(x, weight), shift);
      case 6: return dropout(x, state_.back(), 0.3F);
      case 7: return log_softmax(x);
      case 8:
        return below(2) == 0 ? embedding(state_[0], ids_) : weighted_embedding(state_[1], pairs_);
      case 9: return pool(embedding(state_[below(2)], ids_));
      case 10: return x.spec().levels.empty() ? embedding(weight, argmax(values_[0])) : pool(x);
      case 11: return add(x, repeat_row(activate(sum_rows(pick()), Activation::kSigmoid), x));
      case 12: return add(add_bias(x, shift), add_bias(x, shift));
      case 13: return recur(x.spec().levels.empty() ? embedding(weight, ids_) : x);
      case 14: return x.spec().levels.size() == 1 ? attend(x) : swiglu(x, pick_like(x));
      case 15: {
        const auto run = [&] { return gelu(linear(x, weight), below(2) == 0); };
        const Tensor gated = below(2) == 0 ? run() : with_recomputation(run);
        return below(2) == 0 ? rms_norm(gated, shift, 0.1F)
                             : layer_norm(gated, shift, bias(), 0.1F);
      }
      default:
        return multiply(fill_like(x, 0.5F), add_bias(x, activate(fill_like(shift, 0.5F), kind)));
    }
  }

  const Tensors& state_;
  Tensor ids_;
  Tensor labels_;
  Tensor pairs_;
  std::mt19937 engine_;
  Tensors values_;
};

RandomGraph::RandomGraph(uint32_t seed, Device device) : seed_(seed), device_(device) {
  for (size_t i = 0; i < kParameters; ++i) {
    state_.push_back(
        uniform_random(i < kMatrices ? Shape{kSide, kSide} : Shape{kSide}, device, 0.5F, i));
  }
  for (size_t i = 0; i < 2 * kParameters; ++i)
    state_.push_back(Tensor::zeros(state_[i % kParameters].spec()));
  state_.push_back(Tensor::zeros(state_[0].spec()));
  state_.push_back(Tensor::zeros(state_[0].spec().with_rows_of({}, DType::kI64)));
  state_.push_back(Tensor::zeros(state_[0].spec()));
  state_.push_back(Tensor::zeros(DropoutWords::spec(device)));
}

Tensors RandomGraph::make_inputs(int examples, uint32_t seed) const {
  std::mt19937 engine(seed);
  std::vector<std::vector<int32_t>> levels;
  for (int count = examples; levels.size() < 1 + seed_ % 2; count = levels.back().back()) {
    std::vector<int32_t>& starts = levels.emplace_back(1, 0);
    for (int i = 0; i < count; ++i)
      starts.push_back(starts.back() + static_cast<int32_t>(engine() % 4));
  }
  const auto random_ids = [&](const Spec& spec) {
    std::vector<int32_t> ids(spec.rows.count());
    for (int32_t& id : ids) id = static_cast<int32_t>(engine() % kSide);
    return Tensor::from(spec, ids);
  };
  const Spec ids = Spec::ragged(make_levels(levels, device_), {}, device_, DType::kI32);
  const Spec labels{DType::kI32, device_, ids.levels[0].sequences()};
  std::vector<int32_t> pairs;
  for (int32_t row = 0; row < ids.rows.count(); ++row) {
    pairs.push_back(static_cast<int32_t>((row + seed) % kSide));
    pairs.push_back(std::bit_cast<int32_t>(static_cast<float>(row % 5) / 2 - 1));
  }
  return {random_ids(ids),
          Tensor::from(labels.with_rows_of({kSide}),
                       uniform_random({examples, kSide}, device_, 1, seed).to_vector<float>()),
          random_ids(labels), Tensor::from(ids.with_rows_of({2}, DType::kI32), pairs)};
}

Tensors RandomGraph::step(const Tensors& inputs) const {
  Walk walk(*this, inputs);
  auto [loss, gradients] =
      grad([&] { return walk.loss(); }, {state_.begin(), state_.begin() + kParameters});
  Tensors checked = {loss};
  Tensors outputs = {walk.pick()};
  for (size_t i = 0; i < kParameters; ++i) {
    Gradient& whole = gradients[i];
    const bool is_table = !whole.dense.defined() && !whole.sparse.empty();
    SparseRows rows = is_table ? joined_rows(whole.sparse, state_[i]) : SparseRows();
    if (i == 0) {
      rows.lane_starts =
          Tensor::from(Spec::dense({3}, device_, DType::kI32), std::vector{0, 2, INT32_MAX});
    }
    whole = is_table ? Gradient(sum_by_id({rows})) : Gradient(dense_gradient(whole, state_[i]));
    checked.push_back(whole.sparse.empty() ? whole.dense : whole.sparse[0].values);
  }
  outputs.insert(outputs.end(), checked.begin(), checked.end());

  Tensors average = {state_[3 * kParameters], state_[3 * kParameters + 1], state_[0],
                     Tensor::from(Spec::dense({}, device_, DType::kI64), std::vector<int64_t>{3}),
                     inputs[2]};
  outputs.push_back(apply(AveragedRows{0.5}, average)[0]);
  average.pop_back();
  apply(CatchUpAverage{0.5}, average);
  const Tensor squares =
      apply(SumOfSquares{seed_ % 2 == 0}, {checked.begin() + 1, checked.end()})[0];
  const Tensor factor = apply(ClipFactor{1}, {loss, squares})[0];
  const Tensor step_values = Tensor::from(StepValues::spec(device_), StepValues{0.1F}.to_vector());
  for (size_t i = 0; i < kParameters; ++i) {
    Tensors arguments = {state_[i],   state_[i], state_[kParameters + i],
                         step_values, factor,    checked[i + 1]};
    if (!gradients[i].sparse.empty()) arguments.push_back(gradients[i].sparse[0].ids);
    if (i % 2 == 0) arguments.insert(arguments.begin() + 3, state_[2 * kParameters + i]);
    // A large epsilon keeps Adam from blowing rounding errors up into whole steps.
    const Op with_one_moment =
        i == 1 ? Op(AdagradUpdate{.epsilon = 0.1F}) : Op(SgdUpdate{.momentum = 0.5F});
    apply(i % 2 == 0 ? Op(AdamUpdate{.epsilon = 0.1F}) : with_one_moment, arguments);
  }
  store(state_[3 * kParameters + 2], matmul(state_[2], state_[3], {.transpose_a = true}));
  outputs.push_back(add_bias(inputs[1], state_[kMatrices]));  // It must see the new bias.
  return outputs;
}

}  // namespace lockstep
