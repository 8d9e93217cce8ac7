#include "examples/custom_model/swish.h"
#include "tests/trainer/support/devices.h"
#include "tests/trainer/support/gradient_check.h"
#include "trainer/ops/elementwise.h"

namespace lockstep {
namespace {

/// It has no CUDA kernel, and a name that is taken.
struct CpuOnlyNegate {
  static constexpr OpInfo info{.name = "multiply"};

  Specs infer(const Specs& in) const { return infer_elementwise(in, 1); }
  void cpu(const KernelArgs& k) const { cpu::map_elements(k.out[0], std::negate<>(), k.in[0]); }
};

/// Its gradient is that of x * x / 2, and it forgets to say that it reads x.
struct FaultySquare {
  float unlisted = 0;
  static constexpr OpInfo info{.name = "faulty_square"};

  Specs infer(const Specs& in) const { return infer_elementwise(in, 1); }
  Gradients vjp(const Backward& b) const { return {multiply(b.grad[0], b.in[0])}; }
  void cpu(const KernelArgs& k) const {
    cpu::map_elements(k.out[0], [](float x) { return x * x; }, k.in[0]);
  }
};
struct FaultySquareThatSaves : FaultySquare {
  static constexpr OpInfo info{.name = "faulty_square", .saved_inputs = {0}};
};
struct PartlyListed {
  std::string listed;
  float unlisted = 0;
  static constexpr auto attributes = std::tuple{AttributeField{"listed", &PartlyListed::listed}};
};
static_assert(detail::has_unlisted_field<FaultySquare>());
static_assert(detail::has_unlisted_field<PartlyListed>());
static_assert(!detail::has_unlisted_field<example::Swish>());

}  // namespace

class CustomOpTest : public DeviceTest {
 protected:
  Tensor sample() const { return Tensor::from(Spec::dense({4}, device()), Floats{-2, -0.5, 0, 3}); }
};
ON_BOTH_DEVICES(CustomOpTest);

TEST_P(CustomOpTest, TheExampleHasTheRightGradient) {
  const Tensor x = sample();
  expect_right_gradients([&] { return example::swish(x, 1.5); }, {x});
}

TEST_P(CustomOpTest, OneWithoutACudaKernelRunsOnTheCpuAlone) {
  const auto negate = [&] { return apply(CpuOnlyNegate{}, {sample()})[0].to_vector<float>(); };
  if (device() == Device::kCpu) {
    EXPECT_THAT(negate(), ElementsAre(2, 0.5, 0, -3));
  } else {
    EXPECT_THAT(error_of(negate), HasSubstr("has no CUDA kernel"));
  }
}

TEST(CustomOp, MistakesInItsGradientShow) {
  const Tensor x = Tensor::from(Spec::dense({2}, Device::kCpu), Floats{1, -1});
  EXPECT_THAT(error_of([&] { grad([&] { return apply(FaultySquare{}, {x})[0]; }, {x}); }),
              AllOf(HasSubstr("the gradient of faulty_square"), HasSubstr("saved_inputs")));
  EXPECT_GT(gradient_error([&] { return apply(FaultySquareThatSaves{}, {x})[0]; }, {x}), 0.1);
}

TEST(CustomOp, IsMadeByNameOnceRegistered) {
  EXPECT_THAT(error_of([] { make_op("swish_grad"); }), HasSubstr("register_op"));
  register_op<example::Swish>();
  register_op<example::Swish>();
  EXPECT_TRUE(make_op("swish", {{"beta", 2.0}}) == Op(example::Swish{2}));
  EXPECT_THAT(error_of([] { register_op<CpuOnlyNegate>(); }), HasSubstr("already named"));
}

}  // namespace lockstep
