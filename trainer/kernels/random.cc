#include "trainer/kernels/random.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <cmath>
#include <cstring>

#include "trainer/kernels/parallel.h"
#include "trainer/kernels/philox.h"

namespace lockstep {

namespace {

thread_local int undrawn_scopes = 0;

#ifdef __x86_64__
/// Philox4x32-10 with a counter in each 64-bit lane, whose upper half is never read. Compilers
/// vectorize Random123's form at a third of this speed.
[[gnu::target("avx512f")]] void philox_on_avx512(uint64_t key, uint64_t a, uint64_t b, uint64_t c,
                                                 uint64_t d, int64_t counters, uint32_t* words) {
  using Lanes [[gnu::vector_size(64)]] = uint64_t;
  constexpr __mmask8 kAll = 0xFF;
  const Lanes zero = {};
  const auto first_multiplier = reinterpret_cast<__m512i>(zero + PHILOX_M4x32_0);
  const auto second_multiplier = reinterpret_cast<__m512i>(zero + PHILOX_M4x32_1);
  for (int64_t first = 0; first < counters; first += 8) {
    Lanes x[4] = {Lanes{0, 1, 2, 3, 4, 5, 6, 7} + (a + first), zero + b, zero + c, zero + d};
#pragma GCC unroll 10
    for (uint64_t round = 0; round < 10; ++round) {
      const auto left = reinterpret_cast<Lanes>(
          _mm512_maskz_mul_epu32(kAll, reinterpret_cast<__m512i>(x[0]), first_multiplier));
      const auto right = reinterpret_cast<Lanes>(
          _mm512_maskz_mul_epu32(kAll, reinterpret_cast<__m512i>(x[2]), second_multiplier));
      x[0] = (right >> 32) ^ x[1] ^ (key + round * PHILOX_W32_0);
      x[1] = right;
      x[2] = (left >> 32) ^ x[3] ^ ((key >> 32) + round * PHILOX_W32_1);
      x[3] = left;
    }
    const Lanes low = (x[0] & UINT32_MAX) | x[1] << 32;
    const Lanes high = (x[2] & UINT32_MAX) | x[3] << 32;
    const Lanes in_order[] = {__builtin_shufflevector(low, high, 0, 8, 1, 9, 2, 10, 3, 11),
                              __builtin_shufflevector(low, high, 4, 12, 5, 13, 6, 14, 7, 15)};
    std::memcpy(words + 4 * first, in_order, sizeof(in_order));
  }
}
#endif

float within(float range, uint32_t word) {
  return static_cast<float>(static_cast<int32_t>(word)) * 0x1p-31F * range;
}

/// A new tensor, which `fill(values, their count)` writes on the host.
template <class Fill>
Tensor drawn_on_host(const Shape& shape, Device device, const Fill& fill) {
  Tensor result = Tensor::uninitialized(Spec::dense(shape, device));
  if (undrawn_scopes > 0) return result;
  std::vector<float> staging(device == Device::kCpu ? 0 : result.size());
  fill(device == Device::kCpu ? result.data<float>() : staging.data(), result.size());
  if (device != Device::kCpu) result.upload(staging);
  return result;
}

}  // namespace

void cpu::philox_run(uint64_t key, uint32_t a, uint32_t b, uint32_t c, uint32_t d, int64_t runs,
                     uint32_t* words) {
#ifdef __x86_64__
  if (instruction_set() == InstructionSet::kAvx512) {
    philox_on_avx512(key, a, b, c, d, runs * kPhiloxRun, words);
    return;
  }
#endif
  with_vector_width([=]<int>() {
    for (int32_t i = 0; i < runs * kPhiloxRun; ++i) {
      const RandomWords random = philox(key, a + i, b, c, d);
      for (int32_t j = 0; j < 4; ++j) words[4 * i + j] = random.v[j];
    }
  });
}

UndrawnWeights::UndrawnWeights() { ++undrawn_scopes; }
UndrawnWeights::~UndrawnWeights() { --undrawn_scopes; }

Tensor uniform_random(const Shape& shape, Device device, float range, uint64_t key) {
  return drawn_on_host(shape, device, [=](float* values, int64_t size) {
    const auto draw = [=](int64_t block, int64_t count) {
      const RandomWords random = philox(key, block, block >> 32, 0, 0);
      for (int64_t i = 0; i < count; ++i) values[block * 4 + i] = within(range, random.v[i]);
    };
    cpu::for_each(size / 4, 64, [=](int64_t block) { draw(block, 4); });
    draw(size / 4, size % 4);
  });
}

Tensor uniform_random(const RowSplit& split, int64_t width, Device device, float range,
                      uint64_t key) {
  return drawn_on_host({split.local_rows(), width}, device, [=](float* values, int64_t /*size*/) {
    split.for_each_run({0, split.rows}, [=](Range local, int64_t first_id) {
      cpu::for_each(local.size(), 16 * width + 64, [=](int64_t i) {
        float* row = values + (local.begin + i) * width;
        const int64_t first = (first_id + i * split.shards) * width;
        for (int64_t block = first / 4; block * 4 < first + width; ++block) {
          const RandomWords random = philox(key, block, block >> 32, 0, 0);
          for (int64_t word = 0, j = block * 4 - first; word < 4; ++word, ++j) {
            if (j >= 0 && j < width) row[j] = within(range, random.v[word]);
          }
        }
      });
    });
  });
}

Tensor normal_random(const Shape& shape, Device device, float deviation, uint64_t key) {
  constexpr int64_t kPiece = 16 * cpu::kPhiloxRun;
  constexpr int32_t kMeanOfSum = 4 * 0xFFFF;
  const float scale = deviation / (0x1p16F * std::sqrt(8.0F / 12));
  return drawn_on_host(shape, device, [=](float* values, int64_t size) {
    cpu::for_each((size + kPiece - 1) / kPiece, 64 * kPiece, [=](int64_t piece) {
      uint32_t words[4 * kPiece];
      cpu::philox_run(key, 0, piece, piece >> 32, 0, kPiece / cpu::kPhiloxRun, words);
      for (int64_t i = 0; i < std::min(kPiece, size - piece * kPiece); ++i) {
        uint32_t sum = 0;
        for (int64_t j = 0; j < 4; ++j)
          sum += (words[j * kPiece + i] & 0xFFFF) + (words[j * kPiece + i] >> 16);
        values[piece * kPiece + i] =
            static_cast<float>(static_cast<int32_t>(sum) - kMeanOfSum) * scale;
      }
    });
  });
}

}  // namespace lockstep
