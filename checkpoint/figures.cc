#include "checkpoint/figures.h"

#include <fmt/core.h>

#include "base/text.h"
#include "base/wording.h"

namespace lockstep::checkpoint {

std::string format_metric(double value) {
  const bool fits = value == 0 || (value >= 0.001 && value < 1e6);
  return fits ? fmt::format("{:.4f}", value) : fmt::format("{:.3e}", value);
}

std::string split_of(const Manifest& manifest) {
  const uint64_t scored = manifest.data().valid_fingerprint();
  return scored != 0 && scored != manifest.data().fingerprint() ? "valid" : "train";
}

std::string describe_metrics(const Metrics& metrics, std::string_view split, int64_t step) {
  std::vector<std::string> figures;
  for (const auto& [name, value] : metrics)
    figures.push_back(fmt::format("{} {}", name, format_metric(value)));
  std::string_view rows = split == "valid" ? "validation" : "training";
  if (split.empty()) rows = "either training or validation";
  return fmt::format("{} on {} rows at {}", join(figures), rows,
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

}  // namespace lockstep::checkpoint
