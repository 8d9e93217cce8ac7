#include "trainer/ops/gradient_check.h"

#include <cmath>
#include <numeric>
#include <random>

#include "trainer/ops/elementwise.h"

namespace lockstep {
namespace {

std::vector<float> check_weights(int64_t count) {
  std::mt19937 engine(7);
  std::vector<float> weights(count);
  for (float& weight : weights) weight = std::uniform_real_distribution<float>(-1, 1)(engine);
  return weights;
}

}  // namespace

std::vector<float> dense_values(const Gradient& gradient, const Tensor& variable) {
  std::vector<float> dense = gradient.dense.defined() ? gradient.dense.to_vector<float>()
                                                      : std::vector<float>(variable.size());
  const auto width = static_cast<size_t>(variable.width());
  for (const SparseRows& part : gradient.sparse) {
    const std::vector<int32_t> ids = part.ids.to_vector<int32_t>();
    const std::vector<float> rows = part.values.to_vector<float>();
    const std::vector<int32_t> sources =
        part.sources.defined() ? part.sources.to_vector<int32_t>() : std::vector<int32_t>();
    for (size_t i = 0; i < ids.size(); ++i) {
      const size_t row = sources.empty() ? i : sources[i];
      for (size_t j = 0; j < width; ++j) dense.at(ids[i] * width + j) += rows.at(row * width + j);
    }
  }
  return dense;
}

ValueAndGradients weighted_grad(const std::function<Tensor()>& function, const Tensors& variables) {
  return grad(
      [&] {
        const Tensor result = function();
        return multiply(result, Tensor::from(result.spec(), check_weights(result.size())));
      },
      variables);
}

float gradient_error(const std::function<Tensor()>& function, const Tensors& variables) {
  constexpr float kStep = 0x1p-9F;
  const auto [result, gradients] = weighted_grad(function, variables);
  const std::vector<float> weights = check_weights(result.size());
  double largest = 0;
  for (size_t v = 0; v < variables.size(); ++v) {
    const std::vector<float> original = variables[v].to_vector<float>();
    const auto loss_with = [&](size_t element, float shift) {
      std::vector<float> shifted = original;
      shifted[element] += shift;
      variables[v].upload(shifted);
      const std::vector<float> outputs = function().to_vector<float>();
      return std::inner_product(outputs.begin(), outputs.end(), weights.begin(), 0.0, std::plus(),
                                [](double a, double b) { return a * b; });
    };
    const std::vector<float> computed = dense_values(gradients[v], variables[v]);
    if (computed.size() != original.size()) return INFINITY;
    for (size_t i = 0; i < original.size(); ++i) {
      const double numeric = (loss_with(i, kStep) - loss_with(i, -kStep)) / (2 * kStep);
      const double error = std::abs(computed[i] - numeric);
      largest = std::isnan(error) ? INFINITY : std::max(largest, error);
    }
    variables[v].upload(original);
  }
  return static_cast<float>(largest);
}

}  // namespace lockstep
