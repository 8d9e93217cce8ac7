#include "tests/trainer/support/gradient_check.h"

#include "base/bytes.h"
#include "tests/trainer/support/devices.h"
#include "trainer/kernels/parallel.h"

namespace lockstep {

void expect_right_gradients(const std::function<Tensor()>& function, const Tensors& variables) {
  EXPECT_LE(gradient_error(function, variables), 1e-3F);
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
