#include "trainer/optim/weight_average.h"

#include "tests/trainer/support/devices.h"
#include "trainer/nn/layers.h"

namespace lockstep::optim {

using WeightAverageTest = DeviceTest;
ON_BOTH_DEVICES(WeightAverageTest);

TEST_P(WeightAverageTest, LazyRowsGiveTheAverageOfEveryStepAndOthersStayUntouched) {
  constexpr float kDecay = 0.75F;
  const Spec one_id = Spec::dense({1}, device(), DType::kI32);
  nn::Embedding model("table", {.rows = 4, .dim = 1});
  model({Tensor::zeros(one_id)});
  const Tensor table = model.parameters()[0].tensor;
  const ParameterList list(model.parameters(), {{0, GradientKind::kSparse}}, false);
  const WeightAverage average(model, kDecay);
  Floats weights = values(table);
  Floats sums(weights.size());
  float total = 0;

  int64_t step = 0;
  for (const int32_t row : {0, 1, 0, 0, 0, 2, 1}) {
    average.begin_step(++step);
    average.before_update(list, {SparseRows{Tensor::from(one_id, Ints{row}), floats({1, 1}, {0})}});
    weights[row] += static_cast<float>(step);
    table.upload(weights);
    total = kDecay * total + 1;
    Floats expected;
    for (size_t i = 0; i < weights.size(); ++i) {
      sums[i] = kDecay * sums[i] + weights[i];
      expected.push_back(sums[i] / total);
    }
    EXPECT_THAT(values(average.model_at(step)->parameters()[0].tensor), Near(expected, 1e-5F));
  }
  const nn::State state = average.state();
  EXPECT_EQ(state.at(0).key, "ema.weight");
  EXPECT_EQ(state.at(1).key, "ema.weight.step");
  EXPECT_THAT(state[1].tensor.to_vector<int64_t>(), ElementsAre(4, 6, 5, 0));
  EXPECT_EQ(values(table), weights);
}

TEST_P(WeightAverageTest, TheInitialWeightsHaveNoShareUnlessAskedFor) {
  for (const auto& [debias, expected] : {std::pair{true, 5.0F}, {false, 1.004F}}) {
    nn::Linear model("linear", {.units = 1, .bias = false});
    model({floats({1, 1}, {0})});
    const Tensor weight = model.parameters()[0].tensor;
    weight.upload(Floats{1});
    const WeightAverage average(model, 0.999, debias);
    weight.upload(Floats{5});
    EXPECT_FLOAT_EQ(average.model_at(1)->parameters()[0].tensor.item(), expected);
  }
}

}  // namespace lockstep::optim
