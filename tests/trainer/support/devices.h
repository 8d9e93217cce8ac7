#pragma once

#include <random>

#include "tests/support/checks.h"
#include "trainer/ops/gradient_check.h"
#include "trainer/tensor/tensor.h"

namespace lockstep {

using Floats = std::vector<float>;
using Ints = std::vector<int32_t>;

/// One test body for both devices. Without a GPU the CUDA half is skipped, or fails if
/// LOCKSTEP_REQUIRE_GPU is set. The twins in build/simulated run it on the simulated GPU.
class DeviceTest : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override;
  static Device device() { return GetParam(); }
  /// It cannot run what NVRTC compiles, and can pose as other GPUs.
  static bool on_simulated_gpu();

  static Tensor floats(const Shape& shape, const Floats& values);
  static Spec ragged(const std::vector<Ints>& levels, const Shape& row_shape,
                     DType dtype = DType::kF32);
  /// Values from -1 to 1.
  Tensor random(const Spec& spec);
  Tensor random(const Shape& shape) { return random(Spec::dense(shape, device())); }
  /// One number below `limit` for each row of `like`.
  Tensor random_ids(const Spec& like, int32_t limit);

  std::mt19937 engine_{1};
};

#define ON_BOTH_DEVICES(Suite)                                                    \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(Device::kCpu, Device::kCuda), \
                           [](const auto& test) { return std::string(to_string(test.param)); })

#define ON_THE_GPU(Suite)                                           \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(Device::kCuda), \
                           [](const auto& test) { return std::string(to_string(test.param)); })

Floats values(const Tensor& tensor);

/// No NaN is near anything, so two computations that both fail do not agree.
inline auto Near(const Floats& expected, float tolerance = 1e-6F) {  // NOLINT(readability-*)
  return testing::Pointwise(testing::FloatNear(tolerance), expected);
}

inline auto NearOrNan(const Floats& expected) {  // NOLINT(readability-*)
  return testing::Pointwise(testing::NanSensitiveFloatNear(1e-6F), expected);
}

}  // namespace lockstep
