#include "trainer/data/sampler.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>
#include <utility>

#include "base/hash.h"
#include "trainer/data/key_table.h"
#include "trainer/kernels/parallel.h"

namespace lockstep::data {
namespace {

/// Sends each index through a keyed permutation of 0 to `count` - 1. A Feistel network permutes a
/// range whose size is a power of four; applying it until the result is below `count` permutes
/// ours. Each round waits for the one before, so all indices take a round together.
void permute(std::span<int64_t> indices, uint64_t count, uint64_t key) {
  constexpr uint64_t kRounds = 6;
  // Narrower halves would make some orders of a tiny data set much likelier than others.
  const uint64_t half_bits = std::max<uint64_t>((std::bit_width(count - 1) + 1) / 2, 4);
  const uint64_t half_mask = (uint64_t{1} << half_bits) - 1;
  std::vector<int64_t*> walking;
  walking.reserve(indices.size());
  for (int64_t& index : indices) walking.push_back(&index);
  while (!walking.empty()) {
    for (uint64_t round = 0; round < kRounds; ++round) {
      for (int64_t* index : walking) {
        const uint64_t low = *index & half_mask;
        const uint64_t mixed =
            (*index >> half_bits) ^ inline_hash_combine(key, low * kRounds + round);
        *index = static_cast<int64_t>((low << half_bits) | (mixed & half_mask));
      }
    }
    std::erase_if(walking, [&](const int64_t* index) { return std::cmp_less(*index, count); });
  }
}

}  // namespace

int64_t Pace::batch_size(Position position) const {
  return std::min(batch_size_, epoch_size_ - position.examples_done);
}

std::vector<int64_t> Sampler::examples(Position position, Range part) const {
  const uint64_t key = hash_combine(hash("shuffle", seed_), position.epochs_done);
  std::vector<int64_t> chosen(part.size());
  std::iota(chosen.begin(), chosen.end(), position.examples_done + part.begin);
  cpu::parallel_for(part.size(), 256, [&](int64_t begin, int64_t end) {
    permute(std::span(chosen).subspan(begin, end - begin), epoch_size(), key);
  });
  return chosen;
}

Position Pace::after_batch(Position position) const {
  position.examples_done += batch_size(position);
  return position.examples_done < epoch_size_ ? position : Position{position.epochs_done + 1, 0};
}

int64_t Pace::steps_left(Position position, int64_t epochs) const {
  if (position.epochs_done >= epochs) return 0;
  const auto steps_for = [&](int64_t count) { return (count + batch_size_ - 1) / batch_size_; };
  return steps_for(epoch_size_ - position.examples_done) +
         (epochs - position.epochs_done - 1) * steps_for(epoch_size_);
}

}  // namespace lockstep::data
