#include <bit>
#include <cmath>

#include "tests/trainer/support/gpu_kernel_test.h"
#include "trainer/kernels/math.h"
#include "trainer/ops/linear.h"

namespace lockstep {

TEST(FactorRounding, GoesToTheNearestAndOfTwoToTheEven) {
  for (const auto& [precision, unit] :
       {std::pair{Precision::kBf16, 0x1p-7F}, {Precision::kTf32, 0x1p-10F}}) {
    EXPECT_EQ(rounded_factor(1 + 0.49F * unit, precision), 1);
    EXPECT_EQ(rounded_factor(1 + 0.5F * unit, precision), 1);
    EXPECT_EQ(rounded_factor(1 + 0.51F * unit, precision), 1 + unit);
    EXPECT_EQ(rounded_factor(-1 - 1.5F * unit, precision), -1 - 2 * unit);
    EXPECT_EQ(rounded_factor(-INFINITY, precision), -INFINITY);
    for (const uint32_t nan : {0x7F800001U, 0xFFFFFFFFU})
      EXPECT_TRUE(std::isnan(rounded_factor(std::bit_cast<float>(nan), precision)));
  }
  EXPECT_EQ(rounded_factor(0.1F, Precision::kF32), 0.1F);
}

/// cuBLASLt has no stand-in, so these have no CPU half.
class DeviceGemmTest : public GpuKernelTest {
 protected:
  /// Compares with the CPU's F32 result for the first two inputs rounded to the precision.
  static void expect_rounded_product(const Op& op, const Tensors& inputs) {
    for (const Precision precision : {Precision::kF32, Precision::kTf32, Precision::kBf16}) {
      SCOPED_TRACE(fmt::format("{} in precision {}", to_string(op), static_cast<int>(precision)));
      Tensors rounded = inputs;
      for (const int factor : {0, 1}) {
        Floats numbers = values(inputs[factor]);
        for (float& number : numbers) number = rounded_factor(number, precision);
        rounded[factor] = Tensor::from(inputs[factor].spec(), numbers);
      }
      const Tensors expected = run_cpu_kernel(op, rounded);
      const PrecisionScope scope(precision);
      // For TF32 the library may truncate, or not round at all.
      expect_near(run_gpu_kernel(op, inputs, nullptr), expected,
                  precision == Precision::kTf32 ? 2e-2F : 1e-4F);
    }
  }

  Tensor dense(const Shape& shape) { return random(Spec::dense(shape, Device::kCpu)); }
};
ON_THE_GPU(DeviceGemmTest);

TEST_P(DeviceGemmTest, ProductsRoundTheirFactorsAndIgnoreUnusedRows) {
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

}  // namespace lockstep
