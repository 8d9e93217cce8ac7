#include "tests/trainer/support/devices.h"

#include "base/process.h"
#include "comm/gpus.h"
#include "trainer/graph/backward.h"

namespace lockstep {

void DeviceTest::SetUp() {
  if (device() == Device::kCpu) return;
  const comm::VisibleGpus visible = comm::find_gpus();
  if (!visible.gpus.empty()) return;
  ASSERT_FALSE(environment("LOCKSTEP_REQUIRE_GPU")) << visible.why_none;
  GTEST_SKIP() << "no GPU: " << visible.why_none;
}

Tensor DeviceTest::floats(const Shape& shape, const Floats& values) {
  return Tensor::from(Spec::dense(shape, device()), values);
}

Spec DeviceTest::ragged(const std::vector<Ints>& levels, const Shape& row_shape, DType dtype) {
  return Spec::ragged(make_lod(levels, device()), row_shape, device(), dtype);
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

Floats dense_values(const Gradient& gradient, const Tensor& variable) {
  Floats dense = gradient.dense.defined() ? values(gradient.dense) : Floats(variable.size());
  const auto width = static_cast<size_t>(variable.width());
  for (const SparseRows& part : gradient.sparse) {
    const Ints ids = part.ids.to_vector<int32_t>();
    const Floats rows = values(part.values);
    for (size_t i = 0; i < rows.size(); ++i)
      dense.at(ids[i / width] * width + i % width) += rows[i];
  }
  return dense;
}

}  // namespace lockstep
