#include "tests/trainer/support/devices.h"
#include "trainer/compile/compiled_function.h"
#include "trainer/graph/apply.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/graph/grad.h"
#include "trainer/nn/layers.h"
#include "trainer/ops/elementwise.h"

namespace lockstep::compile {

class GuardTest : public DeviceTest {
 protected:
  static Function calling(nn::Layer& layer) {
    return [&layer](const Tensors& inputs) { return layer(inputs); };
  }
  static std::string last_retrace(const CompiledFunction& function) {
    return function.statistics().last_retrace;
  }
};
ON_BOTH_DEVICES(GuardTest);

TEST_P(GuardTest, AnAttributeOrTheModeRetracesAndOldGraphsAreReused) {
  nn::Dropout layer("dropout_0", 0.5F);
  CompiledFunction function("f", calling(layer));
  const Tensors ones = {floats({1, 64}, Floats(64, 1))};
  EXPECT_THAT(values(function(ones)[0]), Each(AnyOf(0, 2)));
  layer.set_rate(0.75F);
  EXPECT_THAT(values(function(ones)[0]), Each(AnyOf(0, 4)));
  EXPECT_EQ(last_retrace(function), "attribute dropout_0.rate was 0.5 and is now 0.75");
  layer.set_training(false);
  EXPECT_THAT(values(function(ones)[0]), Each(1));
  EXPECT_EQ(last_retrace(function), "attribute dropout_0.training was true and is now false");

  layer.set_rate(0.5F);  // Evaluation never read it.
  function(ones);
  layer.set_training(true);
  EXPECT_THAT(values(function(ones)[0]), Each(AnyOf(0, 2)));
  EXPECT_EQ(function.statistics().traces, 3);
}

TEST_P(GuardTest, HooksAreTracedAndChangingThemRetraces) {
  nn::Dropout layer("identity", 0);
  CompiledFunction function("f", calling(layer));
  const Tensors three = {floats({1}, {3})};
  EXPECT_EQ(function(three)[0].item(), 3);
  int runs = 0;
  const nn::HookHandle hook = layer.add_post_hook([&](auto&, auto&, const Tensors& y) {
    ++runs;
    return Tensors{add(y[0], y[0])};
  });
  for (int call = 0; call < 3; ++call) EXPECT_EQ(function(three)[0].item(), 6);
  EXPECT_EQ(runs, 1);
  EXPECT_EQ(last_retrace(function), "container identity.hooks was [] and is now [0]");
  hook.remove();
  EXPECT_EQ(function(three)[0].item(), 3);
}

TEST_P(GuardTest, AParametersValuesAreLiveAndItsIdentityIsGuarded) {
  nn::Linear layer("linear_0", {.units = 1, .bias = false});
  CompiledFunction function("f", calling(layer));
  const Tensors x = {floats({1, 1}, {3})};
  function(x);
  layer.state()[0].tensor.upload(Floats{2});
  EXPECT_EQ(function(x)[0].item(), 6);
  EXPECT_EQ(function.statistics().traces, 1);
  layer.replace_tensor("weight", floats({1, 1}, {5}));
  EXPECT_EQ(function(x)[0].item(), 15);
  EXPECT_THAT(last_retrace(function), testing::StartsWith("parameter linear_0.weight was tensor "));
}

TEST_P(GuardTest, InputsAreGuardedByNumberShapeAndSharedRows) {
  CompiledFunction function("f",
                            [](const Tensors& x) { return Tensors{add(x.front(), x.back())}; });
  function({random({2, 3})});
  function({random({2, 4})});
  EXPECT_THAT(last_retrace(function),
              AllOf(HasSubstr("input inputs[0] was F32[2, 3]"), HasSubstr("is now F32[2, 4]")));
  const Spec rows = ragged({{0, 2}}, {});
  function({random(rows), random(rows)});
  EXPECT_EQ(last_retrace(function), "container inputs was of length 1 and is now of length 2");
  EXPECT_THAT(error_of([&] { function({random(rows), random(ragged({{0, 3}}, {}))}); }),
              HasSubstr("the same rows"));
}

TEST_P(GuardTest, AScalarRetracesAndTheCacheIsBounded) {
  Attr<float> gain("gain", 0);
  CompiledFunction function(
      "f", [&](const Tensors& x) { return Tensors{multiply(x[0], fill_like(x[0], gain.get()))}; });
  for (int value = 1; value <= 20; ++value) {
    gain.set(static_cast<float>(value));
    EXPECT_EQ(function({floats({1}, {2})})[0].item(), 2 * value);
  }
  EXPECT_EQ(last_retrace(function), "scalar gain was 19 and is now 20");
  EXPECT_EQ(function.statistics().graphs, CompiledFunction::kMostGraphs);
}

TEST_P(GuardTest, WhatAGraphCannotHoldRunsEagerlyWithOneWarningOrIsAnError) {
  const Tensor outside = floats({1}, {1});
  Attr<int> setting("setting", 0);
  const std::vector<std::pair<std::string, std::function<void(const Tensor&)>>> breaks = {
      {"a row count that varies", [](const Tensor& x) { x.rows(); }},
      {"the values of F32[1]", [](const Tensor& /*x*/) { fill_like(floats({1}, {1}), 1).item(); }},
      {"the values of F32[1]", [&](const Tensor& /*x*/) { outside.item(); }},
      {"the values of F32[1]", [&](const Tensor& /*x*/) { outside.upload(Floats{2}); }},
      {"the values of F32[1]",
       [](const Tensor& /*x*/) {
         const Tensor used = floats({1}, {1});
         add(used, used);
         used.upload(Floats{5});
       }},
      {"a change to setting", [&](const Tensor& /*x*/) { setting.set(1); }},
      {"the values of offsets", [](const Tensor& x) { x.spec().levels[0].on_host(); }},
      {"a new tensor whose rows vary", [](const Tensor& x) { add(x, Tensor::zeros(x.spec())); }},
      {"next_mask overwrites",
       [](const Tensor& x) { dropout(x, Tensor::zeros(DropoutWords::spec(device())), 0.5F); }}};
  const Tensors inputs = {Tensor::from(ragged({{0, 1}}, {}), Floats{4})};
  for (const auto& entry : breaks) {
    const Function body = [&](const Tensors& x) {
      entry.second(x[0]);
      return Tensors{add(x[0], x[0])};
    };
    CompiledFunction lenient("f", body);
    testing::internal::CaptureStderr();
    for (int call = 0; call < 3; ++call) EXPECT_EQ(lenient(inputs)[0].item(), 8);
    const std::string warnings = testing::internal::GetCapturedStderr();
    EXPECT_THAT(warnings, AllOf(HasSubstr("warning: f runs eagerly"), HasSubstr(entry.first)));
    EXPECT_EQ(std::ranges::count(warnings, '\n'), 1);
    EXPECT_EQ(lenient.statistics().traces, 1);
    EXPECT_THAT(error_of([&] { CompiledFunction("f", body, {.strict = true})(inputs); }),
                HasSubstr(entry.first));
  }
}

TEST_P(GuardTest, AddingASublayerRetraces) {
  struct Chain final : nn::LayerOf<Chain> {
    Chain() : LayerOf("chain") {}
    void append(const std::string& name) {
      slots.push_back(add_child(std::make_shared<nn::SequencePool>(name)));
    }
    Tensors forward(const Tensors& inputs) override {
      Tensors x = inputs;
      for (const ChildSlot slot : slots) x = child(slot)(x);
      return x;
    }
    std::vector<ChildSlot> slots;
  } chain;
  CompiledFunction function("f", calling(chain));
  const Tensors x = {Tensor::from(ragged({{0, 2}}, {}), Floats{1, 3})};
  EXPECT_THAT(values(function(x)[0]), ElementsAre(1, 3));
  chain.append("pool");
  EXPECT_THAT(values(function(x)[0]), ElementsAre(2));
  EXPECT_EQ(last_retrace(function), "container chain.members was 0 and is now 1");
}

TEST_P(GuardTest, AnInputThatRepeatsAnotherOrIsStateKeepsItsGradient) {
  const Tensor weight = floats({1}, {3});
  CompiledFunction function("f", [&](const Tensors& x) {
    return Tensors{
        grad([&] { return multiply(multiply(x[0], x[1]), weight); }, {x[0]}).gradients[0].dense};
  });
  const Tensor two = floats({1}, {2});
  EXPECT_EQ(function({floats({1}, {2}), two})[0].item(), 6);
  EXPECT_EQ(function({two, two})[0].item(), 12);
  EXPECT_EQ(function({weight, two})[0].item(), 12);
}

TEST_P(GuardTest, StateThatIsMadeOnFirstUseIsNotAConstant) {
  Tensor gain;
  CompiledFunction function("f", [&](const Tensors& x) {
    if (!gain.defined()) gain = floats({1}, {1});
    return Tensors{multiply(x[0], add(gain, gain))};
  });
  EXPECT_EQ(function({floats({1}, {2})})[0].item(), 4);
  gain.upload(Floats{5});
  EXPECT_EQ(function({floats({1}, {2})})[0].item(), 20);
}

TEST_P(GuardTest, ACapturedTensorIsNotFoldedAndGradSeesThroughTheCall) {
  const Tensor gain = floats({1}, {2});
  CompiledFunction function(
      "f", [&](const Tensors& x) { return Tensors{multiply(x[0], add(gain, gain))}; });
  const Tensor x = floats({1}, {3});
  EXPECT_EQ(function({x})[0].item(), 12);
  gain.upload(Floats{5});
  EXPECT_EQ(function({x})[0].item(), 30);
  EXPECT_EQ(grad([&] { return function({x})[0]; }, {x}).gradients[0].dense.item(), 10);
}

}  // namespace lockstep::compile
