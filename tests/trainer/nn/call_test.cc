#include "tests/trainer/support/devices.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/nn/layers.h"

namespace lockstep::nn {
namespace {

struct Doubler final : LayerOf<Doubler> {
  Doubler() : LayerOf("doubler") {}
  Tensors forward(const Tensors& x) override { return {add(x[0], x[0])}; }
};

struct CountsBuilds final : LayerOf<CountsBuilds> {
  CountsBuilds() : LayerOf("counts") {}
  void build_once(const Tensors& x) override {
    add_parameter("first_input", x[0].clone());
    if (++builds <= failures) throw InputError("not yet");
  }
  Tensors forward(const Tensors& x) override { return x; }
  int builds = 0;
  int failures = 0;
};

struct SpanList final : Profiler {
  void enter(std::string_view name) override { text += std::string(name) + "("; }
  void leave() override { text += ")"; }
  std::string text;
};

float call(Layer& layer, float x) { return layer({Tensor::scalar(x, Device::kCpu)})[0].item(); }

std::optional<Tensors> plus(const Tensors& x, float amount) {
  return Tensors{Tensor::scalar(x[0].item() + amount, Device::kCpu)};
}

}  // namespace

TEST(LayerCall, WithoutBuildOnceIsQuickFromTheStart) { EXPECT_TRUE(Doubler().takes_quick_path()); }

TEST(LayerCall, BuildsExactlyOnceOnEitherPath) {
  CountsBuilds layer;
  EXPECT_FALSE(layer.takes_quick_path());
  call(layer, 1);
  EXPECT_TRUE(layer.takes_quick_path());
  call(layer, 2);
  layer.add_pre_hook([](auto&&...) { return std::nullopt; });
  call(layer, 3);
  EXPECT_EQ(layer.builds, 1);
  const auto copy = std::static_pointer_cast<CountsBuilds>(layer.deep_copy());
  call(*copy, 4);
  EXPECT_EQ(copy->builds, 1);
}

TEST(LayerCall, AFailedBuildLeavesNothingAndIsTriedAgain) {
  CountsBuilds layer;
  layer.failures = 1;
  EXPECT_EQ(error_of([&] { call(layer, 1); }), "not yet");
  EXPECT_FALSE(layer.takes_quick_path());
  EXPECT_THAT(layer.state(), IsEmpty());
  call(layer, 2);
  EXPECT_EQ(layer.builds, 2);
  EXPECT_TRUE(layer.takes_quick_path());
}

TEST(LayerCall, BuildSeesWhatThePreHooksLeft) {
  CountsBuilds layer;
  layer.add_pre_hook([](Layer&, const Tensors& x) { return plus(x, 10); });
  call(layer, 1);
  EXPECT_EQ(layer.state().at(0).tensor.item(), 11);
}

TEST(LayerCall, EachKindOfHookLeavesTheQuickPathUntilTheLastIsRemoved) {
  Doubler layer;
  const HookHandle pre = layer.add_pre_hook([](Layer&, const Tensors& x) { return plus(x, 1); });
  EXPECT_FALSE(layer.takes_quick_path());
  const HookHandle post = layer.add_post_hook(
      [](Layer&, const Tensors& x, const Tensors& y) { return plus(y, 100 * x[0].item()); });
  EXPECT_EQ(call(layer, 1), 204);
  pre.remove();
  pre.remove();
  EXPECT_FALSE(layer.takes_quick_path());
  EXPECT_EQ(call(layer, 1), 102);
  post.remove();
  EXPECT_TRUE(layer.takes_quick_path());
  EXPECT_EQ(call(layer, 1), 2);
}

TEST(LayerCall, HooksRunInOrderAndMayRemoveThemselvesOrOthers) {
  std::vector<HookHandle> handles(3);
  {
    Doubler layer;
    std::string order;
    for (int i = 0; i < 3; ++i) {
      handles[i] = layer.add_pre_hook([&, i](auto&&...) {
        handles[i].remove();
        handles[1].remove();
        order += std::to_string(i);
        return std::nullopt;
      });
    }
    call(layer, 1);
    EXPECT_EQ(order, "02");
    EXPECT_TRUE(layer.takes_quick_path());
  }
  handles[0].remove();  // Its layer is gone.
}

TEST(LayerCall, ProfilingAndTracingLeaveTheQuickPathWhileTheyLast) {
  Doubler layer;
  SpanList spans;
  {
    const ContextScope profiling({.profiler = &spans});
    EXPECT_FALSE(layer.takes_quick_path());
    call(layer, 1);
  }
  EXPECT_EQ(spans.text, "doubler(add())");
  Graph graph;
  {
    const ContextScope tracing({.graph = &graph, .tracing = true});
    EXPECT_FALSE(layer.takes_quick_path());
    EXPECT_TRUE(layer({Tensor::placeholder(Spec::dense({2}, Device::kCpu))})[0].is_placeholder());
  }
  const ContextScope recording({.graph = &graph});
  EXPECT_TRUE(layer.takes_quick_path());
}

}  // namespace lockstep::nn
