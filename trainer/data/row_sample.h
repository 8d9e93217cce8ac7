#pragma once

#include <google/protobuf/repeated_field.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

// A sample of a set of rows is the smallest distinct hashes of their cells, in ascending order: a
// bottom-k sketch. Whether a row is in it depends on neither its place nor its file, so two samples
// show whether their sets overlap. Up to kRowSampleSize rows it holds them all.

namespace lockstep::data {

inline constexpr size_t kRowSampleSize = 65'536;

/// Makes the sample of hashes that stream by.
class RowSampler {
 public:
  void add(uint64_t hash);
  const std::vector<uint64_t>& sample();

 private:
  /// The sample so far, and then later candidates.
  std::vector<uint64_t> hashes_;
  /// No larger hash can be in the sample.
  uint64_t bound_ = UINT64_MAX;
};

/// A sample that is a field of a summary or a manifest.
inline std::span<const uint64_t> span_of(const google::protobuf::RepeatedField<uint64_t>& sample) {
  return {sample.data(), static_cast<size_t>(sample.size())};
}

/// The sample of the union of two sets.
std::vector<uint64_t> merge_samples(std::span<const uint64_t> a, std::span<const uint64_t> b);

/// How many rows are in both samples.
int64_t count_shared(std::span<const uint64_t> a, std::span<const uint64_t> b);

}  // namespace lockstep::data
