#include <numeric>

#include "tests/trainer/support/devices.h"
#include "trainer/compile/compiled_function.h"
#include "trainer/graph/apply.h"
#include "trainer/graph/grad.h"
#include "trainer/ops/rnn/recurrence.h"

namespace lockstep::compile {

using RecurrentReplayTest = DeviceTest;
ON_BOTH_DEVICES(RecurrentReplayTest);

TEST_P(RecurrentReplayTest, FollowsEachBatchsLengthsWithEagersBits) {
  const Tensor weight = random({20, 5});
  const Tensor bias = random({20});
  const Function step = [&](const Tensors& x) {
    Tensor hidden;
    const Gradients gradients =
        grad([&] { return hidden = apply(Recurrence{.reverse = true}, {x[0], weight, bias})[0]; },
             {x[0]})
            .gradients;
    return Tensors{hidden, gradients[0].dense};
  };
  CompiledFunction compiled("f", step);
  // The first has too many sequences for the GPU's one kernel, and must not decide for the others.
  // Those share their capacities, and so their CUDA graph.
  Ints crowd(20001);
  std::iota(crowd.begin(), crowd.end(), 0);
  for (int32_t& start : crowd) start = std::min(2 * start, 16);
  for (const Ints& starts : {crowd, {0, 3, 4}, {0, 1, 9, 9, 11}, {0, 16}, {0}, {0, 2, 4, 7}}) {
    const Tensors inputs = {random(ragged({starts}, {20}))};
    const Tensors expected = step(inputs);
    const Tensors actual = compiled(inputs);
    EXPECT_EQ(values(actual[0]), values(expected[0]));
    EXPECT_EQ(values(actual[1]), values(expected[1]));
  }
  EXPECT_EQ(compiled.statistics().eager_calls, 0);
  EXPECT_EQ(compiled.statistics().replays, device() == Device::kCpu ? 1 : 2);
}

}  // namespace lockstep::compile
