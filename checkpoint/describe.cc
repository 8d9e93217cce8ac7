#include "checkpoint/describe.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "base/text.h"
#include "checkpoint/tensor_reader.h"

namespace lockstep::checkpoint {
namespace {

std::string describe(const Progress& progress) {
  return fmt::format("step {} ({} epochs and {} examples)", progress.step(), progress.epochs_done(),
                     progress.examples_done());
}

/// Empty if the two buffers, which have one shape, have the same bits.
std::string compare_values(const Buffer& first, const Buffer& second) {
  const size_t width = size_of(first.dtype);
  size_t differing = 0;
  float largest = 0;
  std::string b;
  first.for_each_chunk([&](Range rows, std::string_view a) {
    b.resize(a.size());
    second.copy_rows(rows, b.data());
    if (a == b) return;
    for (size_t i = 0; i < a.size() / width; ++i) {
      if (b.compare(i * width, width, a, i * width, width) == 0) continue;
      ++differing;
      if (first.dtype != DType::kF32) continue;
      largest = std::max(largest, std::abs(load<float>(a, i) - load<float>(b, i)));
    }
  });
  if (differing == 0) return "";
  return fmt::format("{}: {} of {} values differ{}", first.key, differing, first.size() / width,
                     first.dtype == DType::kF32 ? fmt::format(", by up to {:g}", largest) : "");
}

}  // namespace

std::string format_metric(double value) {
  const bool fits = value == 0 || (value >= 0.001 && value < 1e6);
  return fits ? fmt::format("{:.4f}", value) : fmt::format("{:.3e}", value);
}

std::string split_of(const Manifest& manifest) {
  const uint64_t scored = manifest.data().valid_fingerprint();
  return scored != 0 && scored != manifest.data().fingerprint() ? "valid" : "train";
}

std::string list_metrics(const Metrics& metrics) {
  std::vector<std::string> figures;
  for (const auto& [name, value] : metrics)
    figures.push_back(fmt::format("{} {}", name, format_metric(value)));
  return join(figures);
}

std::string describe_metrics(const Metrics& metrics, std::string_view split, int64_t step) {
  std::string_view rows = split == "valid" ? "validation" : "training";
  if (split.empty()) rows = "either training or validation";
  return fmt::format("{} on {} rows at {}", list_metrics(metrics), rows,
                     step > 0 ? fmt::format("step {}", step) : "an unknown step");
}

std::string describe_metrics(const Manifest& manifest) {
  if (manifest.metrics().empty()) return "";
  return describe_metrics({manifest.metrics().begin(), manifest.metrics().end()},
                          split_of(manifest), manifest.metrics_step());
}

std::string describe_weights(const Manifest& model) {
  std::string weights = fmt::format("the weights of step {}", model.metrics_step());
  const std::string steps = counted(model.progress().step(), "step");
  if (model.diverged_at_step() != 0) {
    return fmt::format("{}, left by a run that diverged after step {}", weights,
                       model.diverged_at_step());
  }
  if (model.has_best()) return fmt::format("{}, which did best in {}", weights, steps);
  return weights;
}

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
  const TensorReader ours(first);
  const TensorReader theirs(second);
  for (const StoredTensor& tensor : a.tensor()) {
    const StoredTensor* other = second.find(tensor.key());
    if (other == nullptr) {
      lines.push_back(fmt::format("{}: only in {}", tensor.key(), first.path()));
    } else if (describe(tensor) != describe(*other)) {
      lines.push_back(
          fmt::format("{}: {} against {}", tensor.key(), describe(tensor), describe(*other)));
    } else {
      lines.push_back(compare_values(ours.stream(tensor.key()), theirs.stream(tensor.key())));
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
