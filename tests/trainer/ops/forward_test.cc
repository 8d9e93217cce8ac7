#include <cmath>

#include "tests/trainer/support/devices.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/ops/elementwise.h"
#include "trainer/ops/embedding.h"
#include "trainer/ops/linear.h"
#include "trainer/ops/loss.h"
#include "trainer/ops/pool.h"
#include "trainer/ops/registry.h"

namespace lockstep {

using ForwardTest = DeviceTest;
ON_BOTH_DEVICES(ForwardTest);

TEST_P(ForwardTest, ActivationsMatchTheStandardLibrary) {
  Floats inputs = {0, 1e-20F, 100, -100, INFINITY, -INFINITY};
  for (int i = -2000; i <= 2000; ++i) inputs.push_back(static_cast<float>(i) / 97);
  const Tensor x = floats({std::ssize(inputs)}, inputs);
  const Floats relu = values(activate(x, Activation::kRelu));
  const Floats tanh = values(activate(x, Activation::kTanh));
  const Floats sigmoid = values(activate(x, Activation::kSigmoid));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const double input = inputs[i];
    EXPECT_EQ(relu[i], std::max(input, 0.0));
    EXPECT_NEAR(tanh[i], std::tanh(input), 1e-6 * std::abs(tanh[i])) << input;
    EXPECT_NEAR(sigmoid[i], 1 / (1 + std::exp(-input)), 1e-6 * sigmoid[i] + 1e-37) << input;
  }
  for (const Activation kind : {Activation::kRelu, Activation::kTanh, Activation::kSigmoid}) {
    EXPECT_TRUE(std::isnan(activate(floats({1}, {NAN}), kind).item()));
  }
}

TEST_P(ForwardTest, MatMulMatchesAPlainLoopAcrossTiles) {
  constexpr int64_t kM = 397;
  constexpr int64_t kN = 411;
  constexpr int64_t kK = 53;
  for (const MatMul form : {MatMul{}, MatMul{.transpose_a = true}, MatMul{.transpose_b = true}}) {
    const Tensor a = random(form.transpose_a ? Shape{kK, kM} : Shape{kM, kK});
    const Tensor b = random(form.transpose_b ? Shape{kN, kK} : Shape{kK, kN});
    const Floats left = values(a);
    const Floats right = values(b);
    const Floats product = values(matmul(a, b, form));
    for (int64_t at = 0; at < kM * kN; at += 7) {
      double expected = 0;
      for (int64_t i = at / kN, j = at % kN, k = 0; k < kK; ++k) {
        expected += left[form.transpose_a ? k * kM + i : i * kK + k] *
                    right[form.transpose_b ? j * kK + k : k * kN + j];
      }
      ASSERT_NEAR(product[at], expected, 1e-5) << at;
    }
  }
}

TEST_P(ForwardTest, CrossEntropyIsStableAndIgnoresNegativeLabels) {
  const Tensor logits = floats({4, 2}, {0, std::log(3.0F), 1e6, 1e6, -1000, 1000, 5, 1});
  const Tensor labels = Tensor::from(Spec::dense({4}, device(), DType::kI32), Ints{0, 1, 0, -1});
  EXPECT_THAT(values(cross_entropy(logits, labels)),
              Near({std::log(4.0F), std::log(2.0F), 2000, 0}));
  EXPECT_THAT(argmax(logits).to_vector<int32_t>(), ElementsAre(1, 0, 1, 0));
}

TEST_P(ForwardTest, SumByIdSortsIdsOfAnySize) {
  const Spec rows = Spec::dense({5}, device(), DType::kI32);
  const SparseRows sums = sum_by_id({{Tensor::from(rows, Ints{INT32_MAX, 5000, 3, 5000, 1 << 23}),
                                      floats({5}, {1, 2, 4, 8, 16})}});
  EXPECT_THAT(sums.ids.to_vector<int32_t>(), ElementsAre(3, 5000, 1 << 23, INT32_MAX));
  EXPECT_THAT(values(sums.values), ElementsAre(4, 10, 16, 1));
}

TEST_P(ForwardTest, AnIdOutsideTheTableIsNeverRead) {
  const Tensor table = floats({2, 1}, {10, 20});
  const auto look_up = [&](const Ints& ids) {
    return values(embedding(table, Tensor::from(Spec::dense({2}, device(), DType::kI32), ids)));
  };
  EXPECT_THAT(look_up({1, 0}), ElementsAre(20, 10));
  EXPECT_EQ(error_of([&] { look_up({1, 2}); }), "id 2 is outside a table of 2 rows");
  EXPECT_THAT(look_up({0, 0}), ElementsAre(10, 10));
}

TEST_P(ForwardTest, ShapeErrorsNameTheOpAndItsInputs) {
  EXPECT_EQ(error_of([&] { linear(random({2, 3}), random({4, 5})); }),
            "matmul(F32[2, 3], F32[4, 5]): the inner sizes differ");
  EXPECT_THAT(error_of([&] { add(random(ragged({{0, 2}}, {})), random(ragged({{0, 2}}, {}))); }),
              HasSubstr("the same rows"));
}

TEST(Registry, EveryOpIsRebuiltFromItsNameAndAttributes) {
  for (const std::string& name : op_names()) {
    const Op op = make_op(name);
    EXPECT_EQ(op.name(), name);
    EXPECT_TRUE(make_op(name, op.attributes()) == op);
  }
  const Op pool = SequencePool{true, PoolType::kMax, 0.1F};
  EXPECT_EQ(to_string(pool), "sequence_pool{is_test=true, pooltype=MAX, pad_value=0.1}");
  EXPECT_TRUE(make_op("sequence_pool", pool.attributes()) == pool);
  EXPECT_FALSE(make_op("sequence_pool") == pool);
  EXPECT_THAT(error_of([] { make_op("dropout", {{"rat", 0.5}}); }), HasSubstr("\"rate\"?"));
}

}  // namespace lockstep
