#include <bit>
#include <cmath>

#include "tests/trainer/support/gpu_kernel_test.h"
#include "trainer/kernels/math.h"
#include "trainer/ops/linear.h"
#include "trainer/ops/rnn/persistent_rnn.h"

namespace lockstep {

TEST(OperandRounding, GoesToTheNearestAndOfTwoToTheEven) {
  for (const auto& [precision, unit] :
       {std::pair{Precision::kBf16, 0x1p-7F}, {Precision::kTf32, 0x1p-10F}}) {
    EXPECT_EQ(gpu::rounded_operand(1 + 0.49F * unit, precision), 1);
    EXPECT_EQ(gpu::rounded_operand(1 + 0.5F * unit, precision), 1);
    EXPECT_EQ(gpu::rounded_operand(1 + 0.51F * unit, precision), 1 + unit);
    EXPECT_EQ(gpu::rounded_operand(-1 - 1.5F * unit, precision), -1 - 2 * unit);
    EXPECT_EQ(gpu::rounded_operand(-INFINITY, precision), -INFINITY);
    for (const uint32_t nan : {0x7F800001U, 0xFFFFFFFFU})
      EXPECT_TRUE(std::isnan(gpu::rounded_operand(std::bit_cast<float>(nan), precision)));
  }
  EXPECT_EQ(gpu::rounded_operand(0.1F, Precision::kF32), 0.1F);
}

/// cuBLASLt has no stand-in, so these have no CPU half.
class DeviceGemmTest : public GpuKernelTest {
 protected:
  /// Compares with the CPU's F32 result for inputs that are rounded to the precision.
  template <class Definition>
  static void expect_rounded_product(Definition op, const Tensors& inputs) {
    for (const Precision precision : {Precision::kF32, Precision::kTf32, Precision::kBf16}) {
      Tensors rounded;
      Tensors operands;
      for (const Tensor& input : inputs) {
        Floats numbers = values(input);
        for (float& number : numbers) number = gpu::rounded_operand(number, precision);
        rounded.push_back(Tensor::from(input.spec(), numbers));
        operands.push_back(Tensor::from(input.spec().as(operand_type(precision)), values(input)));
      }
      op.precision = Precision::kF32;
      const Tensors expected = run_cpu_kernel(op, rounded);
      op.precision = precision;
      SCOPED_TRACE(to_string(Op(op)));
      const Tensors actual = run_gpu_kernel(op, operands, nullptr);
      // For TF32 the library may truncate, or not round at all. A BF16 result below 16 is rounded
      // by up to 2^-5, and once more by an epilogue of ours.
      const float of_f32 = precision == Precision::kTf32 ? 2e-2F : 1e-4F;
      expect_near(actual, expected, actual[0].dtype() == DType::kBf16 ? 0x1p-4F : of_f32);
    }
  }
  Tensor dense(const Shape& shape) { return random(Spec::dense(shape, Device::kCpu)); }
};
ON_THE_GPU(DeviceGemmTest);

TEST_P(DeviceGemmTest, ProductsRoundTheirOperandsAndIgnoreUnusedRows) {
  for (const auto& [inner, outer] : {std::pair<int64_t, int64_t>{53, 45}, {64, 128}, {7, 1}}) {
    const Tensor x = random(sequences_of({67}, inner));
    expect_rounded_product(MatMul(), {x, dense({inner, outer})});
    expect_rounded_product(MatMul{.transpose_b = true}, {x, dense({outer, inner})});
    expect_rounded_product(MatMul{.transpose_a = true},
                           {x, random(x.spec().with_rows_of({outer}))});
  }
}

TEST_P(DeviceGemmTest, FusedLinearMatchesWithEveryEpilogue) {
  for (const auto& [inner, outer] : {std::pair<int64_t, int64_t>{53, 45}, {64, 128}, {7, 1}}) {
    const Tensor x = random(sequences_of({67}, inner));
    for (const Activation kind : {Activation::kNone, Activation::kRelu, Activation::kTanh}) {
      expect_rounded_product(FusedLinear{kind}, {x, dense({outer, inner})});
      expect_rounded_product(FusedLinear{kind}, {x, dense({outer, inner}), dense({outer})});
    }
  }
}

TEST_P(DeviceGemmTest, AReluOutsideTrainingPassesANanOn) {
  const Tensor x = Tensor::from(sequences_of({2}, 1), Floats{NAN, -1});
  const Tensor weight = Tensor::from(Spec::dense({2, 1}, Device::kCpu), Floats{1, -1});
  EXPECT_THAT(values(run_gpu_kernel(FusedLinear{Activation::kRelu}, {x, weight}, nullptr)[0]),
              NearOrNan({NAN, NAN, 0, 1}));
}

}  // namespace lockstep
