#include "trainer/compile/memory_plan.h"

#include "tests/trainer/support/devices.h"
#include "trainer/compile/executable.h"
#include "trainer/compile/trace.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/ops/linear.h"

namespace lockstep::compile {

class MemoryPlanTest : public DeviceTest {
 protected:
  static Program program_of(const Function& function, const Tensors& inputs) {
    return trace(function, inputs).program.value_or(Program());
  }
  static Tensor relu(const Tensor& x) { return activate(x, Activation::kRelu); }
};
ON_BOTH_DEVICES(MemoryPlanTest);

TEST_P(MemoryPlanTest, AnOutputTakesAnInputsPlaceOnlyAtItsLastUse) {
  const Tensor x = random({16, 16});
  const auto blocks = [&](const Function& function) {
    return plan_memory(program_of(function, {x}), false, true).bytes / x.bytes().size();
  };
  EXPECT_EQ(blocks([](const Tensors& in) { return Tensors{relu(relu(relu(in[0])))}; }), 1);
  EXPECT_EQ(blocks([](const Tensors& in) { return Tensors{matmul(relu(in[0]), in[0])}; }), 2);
  EXPECT_EQ(blocks([](const Tensors& in) {
              const Tensor y = relu(in[0]);
              return Tensors{add(relu(y), y)};
            }),
            2);
}

TEST_P(MemoryPlanTest, AStoredValueIsComputedInPlaceUnlessThatWouldShow) {
  const Tensor x = floats({2}, {-1, 2});
  const Tensor buffer = Tensor::zeros(Spec::dense({2}, device()));
  const Tensor alias = buffer.view(0, buffer.spec());
  const Program plain = program_of(
      [&](const Tensors& in) {
        store(buffer, relu(in[0]));
        return Tensors();
      },
      {x});
  EXPECT_EQ(plan_memory(plain, false, true).bytes, 0);
  Executable(plain).run({x});
  EXPECT_THAT(values(buffer), ElementsAre(0, 2));

  Executable reads_between(program_of(
      [&](const Tensors& in) {
        const Tensor doubled = add(in[0], in[0]);
        const Tensor before = relu(alias);
        store(buffer, doubled);
        return Tensors{before};
      },
      {x}));
  EXPECT_THAT(values(reads_between.run({x})[0]), ElementsAre(0, 2));
  EXPECT_THAT(values(buffer), ElementsAre(-2, 4));
}

}  // namespace lockstep::compile
