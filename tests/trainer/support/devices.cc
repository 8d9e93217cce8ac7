#include "tests/trainer/support/devices.h"

#include "base/process.h"
#include "comm/devices.h"
#include "trainer/graph/op.h"

namespace lockstep {

void DeviceTest::SetUp() {
  if (device() == Device::kCpu) return;
  const comm::VisibleGpus visible = comm::find_gpus();
  if (!visible.gpus.empty()) return;
  ASSERT_FALSE(environment("LOCKSTEP_REQUIRE_GPU")) << visible.why_none;
  GTEST_SKIP() << "no GPU: " << visible.why_none;
}

bool DeviceTest::on_simulated_gpu() {
  if (device() == Device::kCpu) return false;
  const std::vector<comm::Gpu> gpus = comm::find_gpus().gpus;
  return !gpus.empty() && gpus[0].model == "simulated GPU";
}

Tensor DeviceTest::floats(const Shape& shape, const Floats& values) {
  return Tensor::from(Spec::dense(shape, device()), values);
}

Spec DeviceTest::ragged(const std::vector<Ints>& levels, const Shape& row_shape, DType dtype) {
  return Spec::ragged(make_levels(levels, device()), row_shape, device(), dtype);
}

Tensor DeviceTest::random(const Spec& spec) {
  Floats drawn(spec.rows.count() * spec.width());
  for (float& value : drawn) value = std::uniform_real_distribution<float>(-1, 1)(engine_);
  return Tensor::from(spec, drawn);
}

Tensor DeviceTest::random_ids(const Spec& like, int32_t limit) {
  Ints drawn(like.rows.count());
  for (int32_t& id : drawn) id = static_cast<int32_t>(engine_() % limit);
  return Tensor::from(like.with_rows_of({}, DType::kI32), drawn);
}

Floats values(const Tensor& tensor) { return tensor.to_vector<float>(); }

}  // namespace lockstep
