#include "trainer/data/row_sample.h"

#include <algorithm>
#include <iterator>

namespace lockstep::data {

void RowSampler::add(uint64_t hash) {
  if (hash > bound_) return;
  hashes_.push_back(hash);
  if (hashes_.size() == 2 * kRowSampleSize) sample();
}

const std::vector<uint64_t>& RowSampler::sample() {
  std::ranges::sort(hashes_);
  hashes_.erase(std::ranges::unique(hashes_).begin(), hashes_.end());
  if (hashes_.size() >= kRowSampleSize) {
    hashes_.resize(kRowSampleSize);
    bound_ = hashes_.back();
  }
  return hashes_;
}

std::vector<uint64_t> merge_samples(std::span<const uint64_t> a, std::span<const uint64_t> b) {
  std::vector<uint64_t> merged;
  std::ranges::set_union(a, b, std::back_inserter(merged));
  merged.resize(std::min(merged.size(), kRowSampleSize));
  return merged;
}

int64_t count_shared(std::span<const uint64_t> a, std::span<const uint64_t> b) {
  std::vector<uint64_t> shared;
  std::ranges::set_intersection(a, b, std::back_inserter(shared));
  return std::ssize(shared);
}

}  // namespace lockstep::data
