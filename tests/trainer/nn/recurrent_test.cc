#include "trainer/nn/layers.h"

#include <cmath>
#include <map>

#include "tests/trainer/support/devices.h"
#include "tests/trainer/support/gradient_check.h"
#include "trainer/graph/grad.h"
#include "trainer/ops/elementwise.h"

namespace lockstep::nn {

class RecurrentTest : public DeviceTest {
 protected:
  static Tensor wave(const Spec& spec, int phase) {
    Floats drawn(spec.rows.count() * spec.width());
    for (size_t i = 0; i < drawn.size(); ++i)
      drawn[i] = static_cast<float>(std::sin(0.7 * static_cast<double>(i) + phase));
    return Tensor::from(spec, drawn);
  }

  /// Builds the layer, and returns `x` and its parameters.
  static Tensors variables_of(Layer& layer, const Tensor& x) {
    layer({x});
    Tensors variables = tensors_of(layer.parameters());
    variables.push_back(x);
    return variables;
  }

  static Tensor first_pass(Layer& layer, const Tensor& x, int64_t first_example = 0) {
    layer.seek({.first_example = first_example});
    return layer({x})[0];
  }
};
ON_BOTH_DEVICES(RecurrentTest);

TEST_P(RecurrentTest, MatchesPyTorchInNamesOutputsAndGradients) {
  const std::map<std::string, Floats> reference = {
#include "tests/trainer/nn/recurrent_reference.inc"
  };
  for (const Cell cell : {Cell::kLstm, Cell::kGru}) {
    const auto expected = [&](const std::string& name) {
      return Near(
          reference.at(fmt::format("{} {}", names_of(cell).at(static_cast<size_t>(cell)), name)),
          1e-5F);
    };
    Recurrent layer("rnn", {.cell = cell, .units = 2, .layers = 2, .bidirectional = true});
    const Tensor x = wave(ragged({{0, 2, 2, 6, 7, 11}}, {3}), 100);
    const Tensors variables = variables_of(layer, x);
    const State parameters = layer.parameters();
    ASSERT_EQ(parameters.size(), 16);
    for (int i = 0; i < 16; ++i) variables[i].upload(values(wave(variables[i].spec(), i)));

    const Tensor out = layer({x})[0];
    EXPECT_THAT(values(out), expected("out"));
    const Gradients gradients =
        grad([&] { return multiply(layer({x})[0], wave(out.spec(), 200)); }, variables).gradients;
    for (int i = 0; i < 16; ++i)
      EXPECT_THAT(values(gradients[i].dense), expected(parameters[i].key)) << parameters[i].key;
    EXPECT_THAT(values(gradients.back().dense), expected("x"));
  }
}

TEST_P(RecurrentTest, GradientsAreRightThroughDropoutAndForNoRowsAtAll) {
  for (const Cell cell : {Cell::kLstm, Cell::kGru}) {
    for (const Ints& starts : {Ints{0, 0, 3, 4, 6}, Ints{0, 0}, Ints{0}}) {
      Recurrent layer(
          "rnn", {.cell = cell, .units = 2, .layers = 2, .bidirectional = true, .dropout = 0.3F});
      const Tensor x = random(ragged({starts}, {2}));
      expect_right_gradients([&] { return first_pass(layer, x); }, variables_of(layer, x));
    }
  }
}

TEST_P(RecurrentTest, ASequenceCutInTwoGoesOnFromItsCarriedState) {
  for (const Cell cell : {Cell::kLstm, Cell::kGru}) {
    Recurrent layer("rnn", {.cell = cell, .units = 2, .layers = 2});
    const auto run = [&](const Ints& starts, const Floats& rows, const Floats& states) {
      const Tensor x = Tensor::from(ragged({starts}, {1}), rows);
      const Spec state{
          DType::kF32, device(), x.spec().levels[0].sequences(), {layer.state_width()}};
      return layer({x, Tensor::from(state, states)});
    };
    // Three sequences, of which the first is empty before the cut, and the last after it.
    const Floats zeros(3 * layer.state_width());
    const Tensors whole = run({0, 2, 6, 7}, {1, 2, 3, -4, 5, -6, 7}, zeros);
    const Tensors before = run({0, 0, 3, 4}, {3, -4, 5, 7}, zeros);
    const Tensors after = run({0, 2, 3, 3}, {1, 2, -6}, values(before[1]));
    const Floats all = values(whole[0]);
    EXPECT_THAT(values(after[0]), Near({all[0], all[1], all[2], all[3], all[10], all[11]}));
    EXPECT_THAT(values(after[1]), Near(values(whole[1])));
    EXPECT_THAT(values(layer(
                    {Tensor::from(ragged({{0, 2, 6, 7}}, {1}), Floats{1, 2, 3, -4, 5, -6, 7})})[0]),
                Near(all));

    const Tensor x = random(ragged({{0, 1, 1, 4}}, {1}));
    const Tensor state =
        random({DType::kF32, device(), x.spec().levels[0].sequences(), {layer.state_width()}});
    expect_right_gradients([&] { return layer({x, state})[0]; }, variables_of(layer, x));
    EXPECT_THAT(error_of([&] { grad([&] { return layer({x, state})[1]; }, {x}); }),
                HasSubstr("carried states have no gradient"));
  }
}

TEST_P(RecurrentTest, DropoutActsBetweenLayersWhileTrainingAndFollowsTheExample) {
  Recurrent layer("lstm_0", {.units = 8, .layers = 2, .dropout = 0.5F});
  const Tensor both = random(ragged({{0, 2, 5}}, {3}));
  const Floats inputs = values(both);
  const Floats whole = values(first_pass(layer, both));
  const Tensor second =
      Tensor::from(ragged({{0, 3}}, {3}), Floats(inputs.begin() + 6, inputs.end()));
  EXPECT_THAT(values(first_pass(layer, second, 1)), Near({whole.begin() + 16, whole.end()}));
  EXPECT_EQ(layer.state().back().tensor.name(), "lstm_0.dropout_state__non_persistable");

  layer.set_training(false);
  const Floats evaluated = values(first_pass(layer, both));
  EXPECT_NE(evaluated, whole);
  layer.set_training(true);
  layer.set_dropout(0);
  EXPECT_EQ(values(first_pass(layer, both)), evaluated);
}

TEST_P(RecurrentTest, BitsDoNotDependOnTheThreadCount) {
  Ints starts = {0};
  while (starts.size() <= 70) starts.push_back(starts.back() + static_cast<int>(engine_() % 6));
  const Tensor x = random(ragged({starts}, {33}));
  for (const Cell cell : {Cell::kLstm, Cell::kGru}) {
    Recurrent layer("rnn", {.cell = cell, .units = 131, .bidirectional = true});
    expect_same_bits_at_any_thread_count([&] { return first_pass(layer, x); },
                                         variables_of(layer, x));
  }
}

}  // namespace lockstep::nn
