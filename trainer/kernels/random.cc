#include "trainer/kernels/random.h"

#include "trainer/kernels/parallel.h"
#include "trainer/kernels/philox.h"

namespace lockstep {

namespace {

thread_local int undrawn_scopes = 0;

}  // namespace

UndrawnWeights::UndrawnWeights() { ++undrawn_scopes; }
UndrawnWeights::~UndrawnWeights() { --undrawn_scopes; }

Tensor uniform_random(const Shape& shape, Device device, float range, uint64_t key) {
  Tensor result = Tensor::uninitialized(Spec::dense(shape, device));
  if (undrawn_scopes > 0) return result;
  const int64_t size = result.size();
  std::vector<float> staging(device == Device::kCpu ? 0 : size);
  float* values = device == Device::kCpu ? result.data<float>() : staging.data();
  const auto draw = [=](int64_t block, int64_t count) {
    const RandomWords random = philox(key, block, block >> 32, 0, 0);
    for (int64_t i = 0; i < count; ++i) {
      values[block * 4 + i] =
          static_cast<float>(static_cast<int32_t>(random.v[i])) * 0x1p-31F * range;
    }
  };
  cpu::for_each(size / 4, 64, [=](int64_t block) { draw(block, 4); });
  draw(size / 4, size % 4);
  if (device != Device::kCpu) result.upload(staging);
  return result;
}

}  // namespace lockstep
