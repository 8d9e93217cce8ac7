#include <set>

#include "base/bytes.h"
#include "base/file_system.h"
#include "base/process.h"
#include "tests/trainer/compile/random_graph.h"
#include "tests/trainer/support/devices.h"
#include "trainer/compile/compiled_function.h"
#include "trainer/compile/dump.h"
#include "trainer/compile/trace.h"
#include "trainer/engines/engines.h"
#include "trainer/graph/apply.h"
#include "trainer/ops/registry.h"

namespace lockstep::compile {

class EquivalenceTest : public DeviceTest {
 protected:
  static constexpr uint32_t kSeeds = 60;

  static void expect_same(const Tensors& actual, const Tensors& expected, bool exactly) {
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < actual.size(); ++i) {
      ASSERT_EQ(actual[i].shape(), expected[i].shape()) << "tensor " << i;
      if (actual[i].dtype() == DType::kI64) {
        ASSERT_EQ(actual[i].to_vector<int64_t>(), expected[i].to_vector<int64_t>());
      } else if (exactly) {
        ASSERT_THAT(values(expected[i]), Each(Not(testing::IsNan()))) << "tensor " << i;
        ASSERT_TRUE(bytes_of(values(actual[i])) == bytes_of(values(expected[i]))) << "tensor " << i;
      } else {
        float scale = 1;
        for (const float value : values(expected[i])) scale = std::max(scale, std::abs(value));
        ASSERT_THAT(values(actual[i]), Near(values(expected[i]), 2e-5F * scale)) << "tensor " << i;
      }
    }
  }

  /// Runs every graph both ways over batches that grow, repeat, shrink and vanish. Returns the
  /// names of the ops that the compiled ones hold.
  static std::set<std::string> compare(const Options& options, bool exactly) {
    std::set<std::string> ops;
    for (uint32_t seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
      const RandomGraph eager(seed, device());
      const RandomGraph twin(seed, device());
      const Function step = std::bind_front(&RandomGraph::step, &twin);
      Options strict = options;
      strict.strict = true;
      CompiledFunction compiled("step", step, strict);
      for (uint32_t batch = 0; const int examples : {3, 0, 1, 21, 2, 3}) {
        SCOPED_TRACE(fmt::format("seed {}, batch {}", seed, batch));
        const Tensors inputs = eager.make_inputs(examples, seed + batch++);
        expect_same(compiled(inputs), eager.step(inputs), exactly);
        expect_same(twin.state(), eager.state(), exactly);
      }
      EXPECT_EQ(compiled.statistics().traces, 1);

      const Program program =
          run_passes(trace(step, eager.make_inputs(1, 0)).program.value_or(Program()),
                     make_pipeline(options.disabled_passes, options.engines), [](auto&&...) {});
      for (const Node& node : program.graph.nodes) ops.emplace(node.op.name());
    }
    return ops;
  }

  /// The nodes and the arena's bytes of some of the graphs, which every pass is there to lessen.
  static size_t total_size(const Options& options) {
    size_t size = 0;
    for (uint32_t seed = 0; seed < 10; ++seed) {
      const RandomGraph graph(seed, device());
      const Trace traced =
          trace(std::bind_front(&RandomGraph::step, &graph), graph.make_inputs(3, 0));
      const Program program =
          run_passes(traced.program.value_or(Program()), make_pipeline(options.disabled_passes, {}),
                     [](auto&&...) {});
      const bool reuse = std::ranges::count(options.disabled_passes, kMemoryPlan) == 0;
      size += program.graph.nodes.size() + plan_memory(program, false, reuse).bytes;
    }
    return size;
  }
};
ON_BOTH_DEVICES(EquivalenceTest);

TEST_P(EquivalenceTest, WithoutFusionTheBitsAreEagersAndEveryOpIsCovered) {
  compare({.disabled_passes = pass_names()}, /*exactly=*/true);
  std::set<std::string> covered = compare({.disabled_passes = {"fusion"}}, /*exactly=*/true);
  covered.merge(compare({}, /*exactly=*/false));
  {
    const ContextScope narrow(context_with(Precision::kBf16));
    covered.merge(compare({.disabled_passes = {"fusion"}}, /*exactly=*/true));
  }
  EXPECT_THAT(covered, testing::IsSupersetOf(op_names()));
  EXPECT_EQ(covered.contains("fused_elementwise"), device() == Device::kCpu);
}

TEST_P(EquivalenceTest, EachPassAloneAgrees) {
  for (const std::string& pass : pass_names()) {
    SCOPED_TRACE(pass);
    Options options{.disabled_passes = pass_names()};
    std::erase(options.disabled_passes, pass);
    compare(options, /*exactly=*/!pass.starts_with("fuse_"));
    if (pass == "fuse_elementwise" && device() != Device::kCpu) continue;
    EXPECT_LT(total_size(options), total_size({.disabled_passes = pass_names()}));
  }
}

TEST_P(EquivalenceTest, EachEngineAgrees) {
  if (on_simulated_gpu()) GTEST_SKIP() << "the simulated GPU cannot run NVRTC's code";
  using Names = std::vector<std::string>;
  const std::string plugin = parent_path(executable_path()) + "/../lib/libexample_engine.so";
  const std::vector<Names> on_cpu = {{"onednn"}, {"example"}, {"example", "onednn"}};
  for (const Names& names : device() == Device::kCpu ? on_cpu : std::vector<Names>{{"nvrtc"}}) {
    SCOPED_TRACE(names[0]);
    const Names plugins = names[0] == "example" ? Names{plugin} : Names{};
    const auto ops =
        compare({.engines = engines::select_engines(names, plugins, device())}, /*exactly=*/false);
    for (const std::string& name : names) EXPECT_TRUE(ops.contains("engine:" + name));
  }
}

}  // namespace lockstep::compile
