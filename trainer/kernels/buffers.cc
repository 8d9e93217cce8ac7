#include "trainer/kernels/buffers.h"

#include "trainer/kernels/parallel.h"

namespace lockstep::cpu {

void add_buffers(std::span<float> out, std::span<const float* const> terms) {
  constexpr int64_t kTile = 512;
  const int64_t size = std::ssize(out);
  for_each((size + kTile - 1) / kTile, kTile * std::ssize(terms), [=](int64_t tile) {
    const int64_t first = tile * kTile;
    const int64_t count = std::min(kTile, size - first);
    float sum[kTile];
    std::copy_n(terms.back() + first, count, sum);
    for (size_t term = terms.size() - 1; term-- > 0;) {
      const float* values = terms[term] + first;
      for (int64_t i = 0; i < count; ++i) sum[i] = values[i] + sum[i];
    }
    std::copy_n(sum, count, out.data() + first);
  });
}

void add_to_each(int32_t* to, const int32_t* from, int64_t count, int32_t shift) {
  for_each(count, 1, [=](int64_t i) { to[i] = from[i] + shift; });
}

}  // namespace lockstep::cpu
