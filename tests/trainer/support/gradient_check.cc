#include "tests/trainer/support/gradient_check.h"

#include <numeric>

#include "base/bytes.h"
#include "tests/trainer/support/devices.h"
#include "trainer/graph/grad.h"
#include "trainer/ops/multiply.h"
#include "trainer/tensor/parallel.h"

namespace lockstep {
namespace {

Floats weights_for(const Tensor& result) {
  std::mt19937 engine(7);
  Floats weights(result.size());
  for (float& weight : weights) weight = std::uniform_real_distribution<float>(-1, 1)(engine);
  return weights;
}

ValueAndGradients weighted_grad(const std::function<Tensor()>& function, const Tensors& variables) {
  return grad(
      [&] {
        const Tensor result = function();
        return multiply(result, Tensor::from(result.spec(), weights_for(result)));
      },
      variables);
}

}  // namespace

void expect_right_gradients(const std::function<Tensor()>& function, const Tensors& variables) {
  constexpr float kStep = 0x1p-9F;
  const auto [result, gradients] = weighted_grad(function, variables);
  const Floats weights = weights_for(result);
  for (size_t v = 0; v < variables.size(); ++v) {
    const Floats original = values(variables[v]);
    const auto loss_with = [&](size_t element, float shift) {
      Floats shifted = original;
      shifted[element] += shift;
      variables[v].upload(shifted);
      const Floats outputs = values(function());
      return std::inner_product(outputs.begin(), outputs.end(), weights.begin(), 0.0, std::plus(),
                                [](double a, double b) { return a * b; });
    };
    Floats numeric;
    for (size_t i = 0; i < original.size(); ++i) {
      numeric.push_back(
          static_cast<float>((loss_with(i, kStep) - loss_with(i, -kStep)) / (2 * kStep)));
    }
    variables[v].upload(original);
    EXPECT_THAT(dense_values(gradients[v], variables[v]), Near(numeric, 1e-3F)) << "variable " << v;
  }
}

void expect_same_bits_at_any_thread_count(const std::function<Tensor()>& function,
                                          const Tensors& variables) {
  std::string expected;
  for (const int threads : {1, 2, 3, 16}) {
    cpu::set_thread_count(threads);
    const auto [result, gradients] = weighted_grad(function, variables);
    std::string bits(bytes_of(values(result)));
    for (size_t v = 0; v < variables.size(); ++v)
      bits += bytes_of(dense_values(gradients[v], variables[v]));
    if (threads == 1) expected = bits;
    EXPECT_TRUE(bits == expected) << threads << " threads";
  }
  cpu::set_thread_count(1);
}

}  // namespace lockstep
