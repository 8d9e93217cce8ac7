#include "trainer/ops/random.h"

#include "trainer/ops/philox.h"
#include "trainer/tensor/parallel.h"

namespace lockstep {

Tensor uniform_random(const Shape& shape, Device device, float range, uint64_t key) {
  Tensor result = Tensor::uninitialized(Spec::dense(shape, device));
  const int64_t size = result.size();
  std::vector<float> staging(device == Device::kCpu ? 0 : size);
  float* values = device == Device::kCpu ? result.data<float>() : staging.data();
  cpu::for_each((size + 3) / 4, 64, [=](int64_t block) {
    const RandomWords random = philox(key, block, block >> 32, 0, 0);
    for (int64_t i = 0; i < 4 && block * 4 + i < size; ++i) {
      values[block * 4 + i] =
          static_cast<float>(static_cast<int32_t>(random.v[i])) * 0x1p-31F * range;
    }
  });
  if (device != Device::kCpu) result.upload(staging);
  return result;
}

}  // namespace lockstep
