#pragma once

#include "trainer/kernels/philox.h"
#include "trainer/ops/dropout.h"

// The arithmetic of dropout, for both devices.

namespace lockstep {

LOCKSTEP_HOST_DEVICE inline void take_next_mask(int64_t* state, int64_t* name) {
  for (int i = 0; i < 4; ++i) name[i] = state[i];
  ++state[3];
}

class DropoutMask {
 public:
  /// One Philox call decides this many columns.
  static constexpr int64_t kBlock = 4;

  DropoutMask(float rate, const KernelArgs& k)
      : x_(k.in[0].data<float>()),
        name_(k.in[1].data<int64_t>()),
        out_(k.out[0].data<float>()),
        width_(k.out[0].width()),
        threshold_(static_cast<uint32_t>(double{rate} * 0x1p32)),
        scale_(1 / (1 - rate)) {
    const OffsetLevels& levels = k.in[2].spec().levels;
    if (!levels.empty()) outer_ = levels.front().for_kernel();
    if (levels.size() == 2) inner_ = levels.back().for_kernel();
  }

  int64_t blocks_per_row() const { return (width_ + kBlock - 1) / kBlock; }

  /// Applies the mask to blocks `from` to `to` - 1 of a row.
  LOCKSTEP_HOST_DEVICE void apply(int64_t row, int64_t from, int64_t to) const {
    int64_t example = row;
    int64_t position = 0;
    if (outer_.starts != nullptr) {
      const bool nested = inner_.starts != nullptr;
      example = outer_.sequence_of(nested ? inner_.sequence_of(row) : row);
      position = row - (nested ? inner_.starts[outer_.starts[example]] : outer_.starts[example]);
    }
    const DropoutWords words{name_[0], name_[1], name_[2], name_[3]};
    // What the counter has no room for goes into the key.
    const uint64_t key = static_cast<uint64_t>(words.key) + static_cast<uint64_t>(words.calls) +
                         (static_cast<uint64_t>(words.step) & 0xFFFFFFFF00000000);
    const float* x = x_ + row * width_;
    float* out = out_ + row * width_;
    const auto apply_block = [&](int32_t block, int64_t columns) {
      const RandomWords random =
          philox(key, block, position, words.first_example + example, words.step);
      for (int64_t i = 0, j = block * kBlock; i < columns; ++i, ++j) {
        out[j] = x[j] * (random.v[i] >= threshold_ ? scale_ : 0.0F);
      }
    };
    // Whole blocks have a loop of their own, in which a CPU runs a Philox in each vector lane.
    const auto whole = static_cast<int32_t>(to * kBlock <= width_ ? to : to - 1);
    LOCKSTEP_INDEPENDENT_ITERATIONS
    for (auto block = static_cast<int32_t>(from); block < whole; ++block)
      apply_block(block, kBlock);
    if (whole < to) apply_block(whole, width_ % kBlock);
  }

 private:
  const float* x_;
  const int64_t* name_;
  float* out_;
  int64_t width_;
  uint32_t threshold_;
  float scale_;
  OffsetsView outer_;
  OffsetsView inner_;
};

}  // namespace lockstep
