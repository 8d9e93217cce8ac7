#include "tests/trainer/support/devices.h"
#include "trainer/graph/basic_ops.h"

namespace lockstep {

// A kernel that writes past its output on purpose, so it is disabled. scripts/check_gpu.sh runs it,
// and trusts compute-sanitizer's silence on the other tests only if it reports this one.
TEST(Canary, DISABLED_OverrunsATensor) {
  const Tensor x = Tensor::zeros(Spec::dense({65}, Device::kCuda));
  const Tensor short_by_one = x.with_memory(allocate(Device::kCuda, 64 * sizeof(float)));
  Stream& stream = Stream::of(Device::kCuda);
  Op(Add{}).run(stream, {x, x}, {short_by_one});
  EXPECT_THROW(stream.synchronize(), RuntimeError);
}

}  // namespace lockstep
