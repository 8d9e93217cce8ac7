#include <set>
#include "tests/trainer/support/devices.h"
#include "trainer/compile/compiled_function.h"
#include "trainer/graph/apply.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/graph/grad.h"
#include "trainer/nn/layers.h"
#include "trainer/ops/linear.h"
#include "trainer/ops/shape.h"

namespace lockstep::compile {
namespace {

/// Fills its output with its input's row count, which it reads on the host.
struct CountRows {
  static constexpr OpInfo info{.name = "count_rows", .capturable = false};
  Specs infer(const Specs& in) const { return {Spec::dense({}, in[0].device)}; }
  void cpu(const KernelArgs& k) const {
    k.out[0].upload(Floats{static_cast<float>(k.in[0].rows())});
  }
  void cuda(const KernelArgs& k) const { cpu(k); }
};

}  // namespace

using ReplayTest = DeviceTest;
ON_BOTH_DEVICES(ReplayTest);

TEST_P(ReplayTest, ReplaysDrawEagersMasksAndCompilingDrawsNone) {
  nn::Dropout eager("dropout", 0.5F);
  nn::Dropout traced("dropout", 0.5F);
  CompiledFunction replay("f", [&](const Tensors& x) { return traced(x); });
  const Tensors ones = {floats({2, 64}, Floats(128, 1))};
  std::set<Floats> masks;
  for (const nn::RandomPosition position :
       {nn::RandomPosition{1, 1, 0}, {1, 2, 0}, {1, 3, 0}, {1, 3, 2}}) {
    eager.seek(position);
    traced.seek(position);
    for (int call = 0; call < 2; ++call) {
      const Floats mask = values(replay(ones)[0]);
      EXPECT_EQ(mask, values(eager(ones)[0]));
      EXPECT_TRUE(masks.insert(mask).second);
    }
  }
  const auto state_before = traced.state()[0].tensor.to_vector<int64_t>();
  traced.set_training(false);
  EXPECT_THAT(values(replay(ones)[0]), Each(1));
  EXPECT_EQ(traced.state()[0].tensor.to_vector<int64_t>(), state_before);
}

TEST_P(ReplayTest, AThousandLengthsKeepOneGraphBoundedMemoryAndEagersBits) {
  const Tensor weight = random({8, 8});
  const Function step = [&](const Tensors& x) {
    const auto [loss, gradients] =
        grad([&] { return sum_rows(sequence_pool(linear(x[0], weight))); }, {weight});
    return Tensors{loss, gradients[0].dense};
  };
  CompiledFunction compiled("f", step);
  for (int i = 0; i < 1000; ++i) {
    const int length =
        i * 387 % 1000;  // Each once, jumping about, so unused rows hold stale values.
    const Tensors inputs = {random(ragged({{0, length / 3, length}}, {8}))};
    const Tensors expected = step(inputs);
    const Tensors actual = compiled(inputs);
    ASSERT_EQ(values(actual[0]), values(expected[0])) << length;
    ASSERT_EQ(values(actual[1]), values(expected[1])) << length;
  }
  const auto statistics = compiled.statistics();
  EXPECT_EQ(statistics.traces, 1);
  EXPECT_EQ(statistics.eager_calls, 0);
  EXPECT_LE(statistics.replays, device() == Device::kCpu ? 1 : 25);
  EXPECT_LE(statistics.arena_bytes, sizeof(float) * 1024 * 8 * 3);
}

TEST_P(ReplayTest, AReplayAllocatesNothingAndReusesItsArena) {
  const Function chain = [](const Tensors& x) {
    Tensor y = x[0];
    for (int i = 0; i < 10; ++i) y = add(y, y);
    return Tensors{y};
  };
  CompiledFunction planned("f", chain, {.disabled_passes = {"fusion"}});
  CompiledFunction unplanned("f", chain, {.disabled_passes = {"fusion", "memory_plan"}});
  const Tensors inputs = {random({64})};
  unplanned(inputs);
  planned(inputs);
  const int64_t before = memory_use(device()).allocations;
  for (int call = 0; call < 3; ++call) planned(inputs);
  EXPECT_EQ(memory_use(device()).allocations, before);
  EXPECT_EQ(planned.statistics().arena_bytes, 256);
  EXPECT_GE(unplanned.statistics().arena_bytes, 10 * 256);
}

TEST_P(ReplayTest, AnOutputMayComeBackAsAnInput) {
  CompiledFunction fibonacci("f", [](const Tensors& x) { return Tensors{x[1], add(x[0], x[1])}; });
  Tensors pair = {floats({1}, {0}), floats({1}, {1})};
  for (int call = 0; call < 10; ++call) pair = fibonacci(pair);
  EXPECT_EQ(pair[0].item(), 55);
}

TEST_P(ReplayTest, OutputsHaveTheCallersRowsAndOffsets) {
  CompiledFunction swap("f",
                        [](const Tensors& x) { return Tensors{add(x[1], x[1]), add(x[0], x[0])}; });
  const Tensors x = {Tensor::from(ragged({{0, 3}}, {}), Floats{1, 2, 3}),
                     Tensor::from(ragged({{0, 1}}, {}), Floats{5})};
  const Tensors twice = swap(swap(x));
  EXPECT_EQ(twice[0].spec(), x[0].spec());
  EXPECT_THAT(values(add(twice[0], x[0])), ElementsAre(5, 10, 15));
  EXPECT_THAT(values(twice[1]), ElementsAre(20));
}

TEST_P(ReplayTest, LengthsThatNoProductRunsOverShareOneReplay) {
  const Tensor weight = random({2, 2});
  CompiledFunction function(
      "f", [&](const Tensors& x) { return Tensors{linear(sequence_pool(x[0]), weight)}; });
  for (const int length : {20, 400, 50, 100}) function({random(ragged({{0, length}}, {2}))});
  EXPECT_EQ(function.statistics().replays, 1);
}

TEST_P(ReplayTest, AnOpThatCannotBeCapturedRunsEveryTime) {
  CompiledFunction function("f", [](const Tensors& x) {
    const Tensor count = apply(CountRows{}, {add(x[0], x[0])})[0];
    return Tensors{add(count, count)};
  });
  for (const int length : {3, 4, 5, 6})
    EXPECT_EQ(function({random(ragged({{0, length}}, {}))})[0].item(), 2 * length);
}

}  // namespace lockstep::compile
