#include "tests/trainer/support/devices.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/graph/grad.h"
#include "trainer/ops/dropout.h"
#include "trainer/ops/embedding.h"
#include "trainer/ops/linear.h"
#include "trainer/ops/loss.h"
#include "trainer/ops/rnn/recurrence.h"
#include "trainer/ops/shape.h"

namespace lockstep {

using Bf16Test = DeviceTest;
ON_BOTH_DEVICES(Bf16Test);

TEST_P(Bf16Test, ActivationsAreNarrowAndLossesAndWeightsGradientsAreNot) {
  const Tensor x = random(ragged({{0, 3, 5}}, {4}));
  const Tensors weights = {random({6, 4}), random({6})};
  const ContextScope scope(context_with(Precision::kBf16));
  const auto [loss, gradients] = grad(
      [&] {
        const Tensor hidden = activate(linear(x, weights[0], weights[1]), Activation::kTanh);
        EXPECT_EQ(hidden.dtype(), DType::kBf16);
        EXPECT_EQ(add(hidden, random(hidden.spec().as(DType::kF32))).dtype(), DType::kF32);
        EXPECT_EQ(log_softmax(hidden).dtype(), DType::kF32);
        const Tensor pooled = sequence_pool(hidden);  // It has no BF16 kernel.
        EXPECT_EQ(pooled.dtype(), DType::kBf16);
        return cross_entropy(pooled, random_ids(pooled.spec(), 6));
      },
      weights);
  EXPECT_EQ(loss.dtype(), DType::kF32);
  for (const Gradient& gradient : gradients) EXPECT_EQ(gradient.dense.dtype(), DType::kF32);
}

TEST_P(Bf16Test, AWeightsGradientIsNeverRoundedAndComesThroughItsCopy) {
  const Tensor x = Tensor::from(ragged({{0, 2}}, {1}), Floats{256, 1});
  const Tensor weight = floats({1, 1}, {1});
  weight.set_bf16_copy(Tensor::from(weight.spec().as(DType::kBf16), Floats{2}));
  const ContextScope scope(context_with(Precision::kBf16));
  const auto [y, gradients] = grad([&] { return linear(x, weight); }, {weight});
  EXPECT_THAT(values(y), ElementsAre(512, 2));
  EXPECT_THAT(values(gradients[0].dense), ElementsAre(257));  // BF16 has no such number.
}

TEST_P(Bf16Test, GradientsThroughEveryKindOfLayerStayNearThoseOfF32) {
  const Tensor ids = random_ids(ragged({{0, 5, 5, 12}}, {}), 9);
  const Tensor labels = random_ids({DType::kI32, device(), ids.spec().levels[0].sequences()}, 3);
  for (const Cell cell : {Cell::kLstm, Cell::kGru}) {
    const int64_t gates = gate_count(cell) * 5;
    const Tensors w = {random({9, 4}),  random({gates, 4}), random({gates, 5}), random({gates}),
                       random({gates}), random({3, 20}),    random({3})};
    const auto loss = [&] {
      const Tensor state = Tensor::zeros(DropoutWords::spec(device()));
      const Tensor hidden = recurrent(embedding(w[0], ids), {w[1], w[2], w[3], w[4]}, {cell});
      const Tensor both = dropout(concat({hidden, multiply(hidden, hidden)}), state, 0.25F);
      return cross_entropy(linear(flatten(both, 2), w[5], w[6]), labels);
    };
    const Gradients wide = grad(loss, w).gradients;
    const ContextScope scope(context_with(Precision::kBf16));
    const Gradients narrow = grad(loss, w).gradients;
    for (size_t i = 0; i < w.size(); ++i) {
      const Floats expected = dense_values(wide[i], w[i]);
      const float largest = std::max(std::ranges::max(expected), -std::ranges::min(expected));
      EXPECT_THAT(dense_values(narrow[i], w[i]),
                  AllOf(Near(expected, largest / 20), testing::Ne(expected)))
          << i;
    }
  }
}

TEST_P(Bf16Test, TheCopyFollowsWhateverOverwritesItsWeight) {
  const Tensor x = floats({1, 1}, {1});
  const Tensor weight = floats({1, 1}, {1});
  weight.set_bf16_copy(cast(weight, DType::kBf16));
  const ContextScope scope(context_with(Precision::kBf16));
  store(weight, floats({1, 1}, {3}));
  EXPECT_THAT(values(linear(x, weight)), ElementsAre(3));
  weight.upload(Floats{5});
  EXPECT_THAT(values(linear(x, weight)), ElementsAre(5));
}

}  // namespace lockstep
