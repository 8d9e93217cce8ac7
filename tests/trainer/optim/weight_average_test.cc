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
  const WeightAverage average(model, kDecay);
  Floats weights = values(table);
  Floats expected = weights;

  int64_t step = 0;
  for (const int32_t row : {0, 1, 0, 0, 0, 2, 1}) {
    average.begin_step(++step);
    average.before_update({SparseRows{Tensor::from(one_id, Ints{row}), floats({1, 1}, {0})}});
    weights[row] += static_cast<float>(step);
    table.upload(weights);
    for (size_t i = 0; i < weights.size(); ++i)
      expected[i] = kDecay * expected[i] + (1 - kDecay) * weights[i];
    EXPECT_THAT(values(average.model_at(step)->parameters()[0].tensor), Near(expected, 1e-5F));
  }
  const nn::State state = average.state();
  EXPECT_EQ(state.at(0).key, "ema.weight");
  EXPECT_EQ(state.at(1).key, "ema.weight.step");
  EXPECT_THAT(state[1].tensor.to_vector<int64_t>(), ElementsAre(4, 6, 5, 0));
  EXPECT_EQ(values(table), weights);
}

}  // namespace lockstep::optim
