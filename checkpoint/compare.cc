#include "checkpoint/compare.h"

#include <algorithm>
#include <cmath>

#include "base/bytes.h"

namespace lockstep::checkpoint {
namespace {

std::string describe(const Progress& progress) {
  return fmt::format("step {} ({} epochs and {} examples)", progress.step(), progress.epochs_done(),
                     progress.examples_done());
}

/// Empty if the two buffers, which have one shape, have the same bits.
std::string compare_values(const Buffer& first, const Buffer& second) {
  const std::string_view a(first.bytes.data(), first.bytes.size());
  const std::string_view b(second.bytes.data(), second.bytes.size());
  if (a == b) return "";
  const size_t width = size_of(first.dtype);
  size_t differing = 0;
  float largest = 0;
  for (size_t i = 0; i < a.size() / width; ++i) {
    if (a.substr(i * width, width) == b.substr(i * width, width)) continue;
    ++differing;
    if (first.dtype != DType::kF32) continue;
    largest = std::max(largest, std::abs(load<float>(a, i) - load<float>(b, i)));
  }
  return fmt::format("{}: {} of {} values differ{}", first.key, differing, a.size() / width,
                     first.dtype == DType::kF32 ? fmt::format(", by up to {:g}", largest) : "");
}

}  // namespace

std::vector<std::string> differences(const Reader& first, const Reader& second) {
  const Manifest& a = first.manifest();
  const Manifest& b = second.manifest();
  std::vector<std::string> lines;
  if (describe(a.progress()) != describe(b.progress())) {
    lines.push_back(describe(a.progress()) + " against " + describe(b.progress()));
  }
  if (a.data().SerializeAsString() != b.data().SerializeAsString()) {
    lines.emplace_back("the training data, labels or vocabularies differ");
  }
  for (const StoredTensor& tensor : a.tensor()) {
    const StoredTensor* other = second.find(tensor.key());
    if (other == nullptr) {
      lines.push_back(fmt::format("{}: only in {}", tensor.key(), first.path()));
    } else if (describe(tensor) != describe(*other)) {
      lines.push_back(
          fmt::format("{}: {} against {}", tensor.key(), describe(tensor), describe(*other)));
    } else {
      const auto is_this = [&](const std::string& key) { return key == tensor.key(); };
      lines.push_back(
          compare_values(first.load(is_this).buffers[0], second.load(is_this).buffers[0]));
    }
  }
  for (const StoredTensor& tensor : b.tensor()) {
    if (first.find(tensor.key()) != nullptr) continue;
    lines.push_back(fmt::format("{}: only in {}", tensor.key(), second.path()));
  }
  std::erase(lines, "");
  return lines;
}

}  // namespace lockstep::checkpoint
