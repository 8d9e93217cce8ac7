#include "tests/trainer/support/devices.h"
#include "tests/trainer/support/gradient_check.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/graph/grad.h"
#include "trainer/ops/dropout.h"
#include "trainer/ops/elementwise.h"
#include "trainer/ops/embedding.h"
#include "trainer/ops/interaction.h"
#include "trainer/ops/linear.h"
#include "trainer/ops/loss.h"
#include "trainer/ops/pool.h"
#include "trainer/ops/shape.h"

namespace lockstep {

using GradientTest = DeviceTest;
ON_BOTH_DEVICES(GradientTest);

TEST_P(GradientTest, ElementwiseOps) {
  const Tensor a = random(ragged({{0, 2, 5}}, {3}));
  const Tensor b = random(a.spec());
  expect_right_gradients([&] { return add(multiply(a, b), add(a, fill_like(b, 2))); }, {a, b});
  for (const Activation kind : {Activation::kRelu, Activation::kTanh, Activation::kSigmoid}) {
    expect_right_gradients([&] { return activate(a, kind); }, {a});
  }
}

TEST_P(GradientTest, RowOps) {
  const Tensor x = random(ragged({{0, 2, 5}}, {3}));
  const Tensor row = random({3});
  expect_right_gradients([&] { return add_bias(x, row); }, {x, row});
  expect_right_gradients([&] { return sum_rows(x); }, {x});
  expect_right_gradients([&] { return repeat_row(row, x); }, {row, x});
  expect_right_gradients([&] { return sum_columns(x); }, {x});
  EXPECT_THAT(values(sum_columns(floats({2, 3}, {1, 2, 3, 4, 5, 6}))), ElementsAre(6, 15));
}

TEST_P(GradientTest, Concat) {
  const Tensor a = floats({2, 1}, {1, 2});
  const Tensor b = floats({2, 2}, {3, 4, 5, 6});
  EXPECT_THAT(values(concat({a, b, a})), ElementsAre(1, 3, 4, 1, 2, 5, 6, 2));
  expect_right_gradients([&] { return concat({a, b, a}); }, {a, b});
}

TEST_P(GradientTest, PairwiseDots) {
  EXPECT_THAT(values(pairwise_dots(floats({1, 6}, {1, 2, 3, 4, 5, 6}), 3)),
              ElementsAre(11, 17, 39));
  for (const int64_t count : {2, 19}) {
    const Tensor x = random(ragged({{0, 2, 3}}, {count * 3}));
    expect_right_gradients([&] { return pairwise_dots(x, count); }, {x});
  }
}

TEST_P(GradientTest, FlattenCutsLongSequencesAndFillsShortOnes) {
  const Tensor x =
      Tensor::from(ragged({{0, 1, 3}, {0, 3, 3, 4}}, {2}), Floats{1, 2, 3, 4, 5, 6, 7, 8});
  const Tensor flat = flatten(x, 2);
  EXPECT_THAT(values(flat), ElementsAre(1, 2, 3, 4, 0, 0, 0, 0, 7, 8, 0, 0));
  EXPECT_EQ(flat.spec().levels, OffsetLevels{x.spec().levels[0]});
  const Tensor y = random(x.spec());
  expect_right_gradients([&] { return flatten(y, 2); }, {y});
}

// The expected values are PyTorch's.
TEST_P(GradientTest, LossesOfOneNumber) {
  const Tensor targets = floats({5}, {1, 0.25, 0, 0, -1});
  EXPECT_THAT(values(binary_cross_entropy(floats({5, 1}, {0.5, -2, 200, -200, 3}), targets)),
              Near({0.4740770F, 0.6269280F, 200, 0, 0}));
  EXPECT_THAT(values(squared_error(floats({5, 1}, {1, 0, 2, -3, 1}), targets)),
              ElementsAre(0, 0.0625, 4, 9, 4));
  EXPECT_TRUE(std::isnan(values(binary_cross_entropy(floats({1, 1}, {NAN}), floats({1}, {0})))[0]));
  const Tensor x = random({5, 1});
  expect_right_gradients([&] { return binary_cross_entropy(x, targets); }, {x});
  expect_right_gradients([&] { return squared_error(x, targets); }, {x});
}

TEST_P(GradientTest, MatMulInEveryForm) {
  const Tensor x = random(ragged({{0, 2, 5}}, {3}));
  const Tensor y = random(x.spec().with_rows_of({4}));
  const Tensor weight = random({4, 3});
  const Tensor bias = random({4});
  expect_right_gradients([&] { return linear(x, weight, bias); }, {x, weight, bias});
  expect_right_gradients([&] { return matmul(y, weight); }, {y, weight});
  expect_right_gradients([&] { return matmul(x, y, {.transpose_a = true}); }, {x, y});
}

TEST_P(GradientTest, SoftmaxAndCrossEntropy) {
  const Tensor logits = random({4, 19});
  const Tensor labels = Tensor::from(Spec::dense({4}, device(), DType::kI32), Ints{0, 18, -1, 7});
  expect_right_gradients([&] { return log_softmax(logits); }, {logits});
  expect_right_gradients([&] { return cross_entropy(logits, labels); }, {logits});
}

TEST_P(GradientTest, Dropout) {
  const Tensor x = random(ragged({{0, 2, 5}}, {7}));
  const auto state = [] { return Tensor::zeros(DropoutWords::spec(device())); };
  expect_right_gradients([&] { return dropout(x, state(), 0.4F); }, {x});
}

TEST_P(GradientTest, AnEmbeddingsIsSparseAndSumsRepeatedIds) {
  const Tensor table = random({6, 3});
  const Tensor ids = Tensor::from(ragged({{0, 2, 5}}, {}, DType::kI32), Ints{4, 1, 4, 0, 4});
  expect_right_gradients([&] { return embedding(table, ids); }, {table});
  const Gradient gradient = grad([&] { return embedding(table, ids); }, {table}).gradients[0];
  EXPECT_FALSE(gradient.dense.defined());
  const SparseRows summed = sum_by_id(gradient.sparse);
  EXPECT_THAT(summed.ids.to_vector<int32_t>(), ElementsAre(0, 1, 4));
  EXPECT_THAT(values(summed.values), ElementsAre(1, 1, 1, 1, 1, 1, 3, 3, 3));
}

TEST_P(GradientTest, ATableUsedSeveralTimesConsolidatesToOnePiece) {
  const Tensor table = random({6, 3});
  const Tensor first = random_ids(ragged({{0, 9}}, {}), 6);
  const Tensor second = random_ids(first.spec(), 6);
  for (const bool also_dense : {false, true}) {
    const auto function = [&] {
      const Tensor rows = multiply(embedding(table, first), embedding(table, second));
      return also_dense ? linear(rows, table) : rows;
    };
    expect_right_gradients(function, {table});
    const Gradient parts = grad(function, {table}).gradients[0];
    const Gradient whole = also_dense ? Gradient(dense_gradient(parts, table))
                                      : Gradient(joined_rows(parts.sparse, table));
    EXPECT_EQ(parts.dense.defined(), also_dense);
    EXPECT_THAT(dense_values(whole, table), Near(dense_values(parts, table), 1e-5F));
  }
}

TEST_P(GradientTest, TheTokensOfAPooledEmbeddingShareARowUnlessAnotherOpReadsThem) {
  const Tensor table = random({6, 3});
  const Tensor ids = random_ids(ragged({{0, 4, 4, 9}}, {}), 6);
  for (const bool is_read_twice : {false, true}) {
    const auto function = [&] {
      const Tensor rows = embedding(table, ids);
      const Tensor pooled = sequence_pool(rows);
      return is_read_twice ? multiply(pooled, sequence_pool(rows, false, "SUM")) : pooled;
    };
    expect_right_gradients(function, {table});
    EXPECT_EQ(grad(function, {table}).gradients[0].sparse.at(0).values.rows(),
              is_read_twice ? 9 : 3);
  }
}

TEST_P(GradientTest, AWeightedIdScalesItsRowAndItsGradient) {
  const Tensor table = random({6, 3});
  Spec spec = ragged({{0, 2, 3}}, {2});
  spec.dtype = DType::kI32;
  const auto bits = [](float weight) { return std::bit_cast<int32_t>(weight); };
  const Tensor pairs = Tensor::from(spec, std::vector{4, bits(2), 1, bits(-1), 4, bits(0.5)});
  const auto function = [&] { return weighted_embedding(table, pairs); };
  const std::vector<float> rows = values(table);
  EXPECT_THAT(values(function()),
              ElementsAre(2 * rows[12], 2 * rows[13], 2 * rows[14], -rows[3], -rows[4], -rows[5],
                          rows[12] / 2, rows[13] / 2, rows[14] / 2));
  const Gradient gradient = grad(function, {table}).gradients[0];
  EXPECT_THAT(values(sum_by_id(gradient.sparse).values), ElementsAre(-1, -1, -1, 2.5, 2.5, 2.5));
}

TEST_P(GradientTest, AnEmptyBatchGivesZeros) {
  const Tensor table = random({6, 3});
  const Tensor weight = random({2, 3});
  const Tensor bias = random({2});
  const Tensor ids = random_ids(ragged({{0}}, {}), 6);
  const auto [loss, gradients] = grad(
      [&] {
        const Tensor logits = linear(sequence_pool(embedding(table, ids)), weight, bias);
        return sum_rows(cross_entropy(logits, random_ids(logits.spec(), 2)));
      },
      {table, weight, bias});
  EXPECT_EQ(loss.item(), 0);
  EXPECT_EQ(gradients[0].sparse.at(0).ids.rows(), 0);
  EXPECT_EQ(values(gradients[1].dense), Floats(6));
  EXPECT_EQ(values(gradients[2].dense), Floats(2));
}

TEST_P(GradientTest, TheTapeKeepsOnlyWhatBackwardReads) {
  const Tensor x = random({3, 3});
  std::weak_ptr<std::byte> sum;
  std::weak_ptr<std::byte> activated;
  grad(
      [&] {
        Tensor y = add(x, x);
        sum = y.memory();
        y = activate(y, Activation::kTanh);
        activated = y.memory();
        y = add(y, x);
        EXPECT_TRUE(sum.expired());
        EXPECT_FALSE(activated.expired());
        return y;
      },
      {x});
  EXPECT_TRUE(activated.expired());
}

TEST_P(GradientTest, BitsDoNotDependOnTheThreadCount) {
  Ints starts = {0};
  while (starts.size() <= 700) starts.push_back(starts.back() + static_cast<int>(engine_() % 9));
  const Tensor ids = random_ids(ragged({starts}, {}), 3000);
  const Tensors variables = {random({3000, 67}), random({401, 67}), random({401}),
                             random({203, 401})};
  const Tensor labels =
      random_ids({.device = device(), .rows = ids.spec().levels[0].sequences()}, 203);
  for (const std::string_view type : {"AVERAGE", "MAX"}) {
    expect_same_bits_at_any_thread_count(
        [&] {
          Tensor x = linear(embedding(variables[0], ids), variables[1], variables[2]);
          x = dropout(activate(x, Activation::kTanh), Tensor::zeros(DropoutWords::spec(device())),
                      0.2F);
          x = sequence_pool(add(x, multiply(x, x)), false, type);
          return sum_rows(cross_entropy(linear(x, variables[3]), labels));
        },
        variables);
  }
}

}  // namespace lockstep
