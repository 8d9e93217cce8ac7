#include "trainer/ops/fused_linear.h"

#include "trainer/ops/rows.h"
#include "trainer/tensor/parallel.h"

namespace lockstep {

Specs FusedLinear::infer(const Specs& in) const {
  require(in.size() == 2 || in.size() == 3, "needs an input, a weight and perhaps a bias");
  Specs product = kProduct.infer({in[0], in[1]});
  return in.size() == 2 ? product : AddBias().infer({product[0], in[2]});
}

void FusedLinear::cpu(const KernelArgs& k) const {
  kProduct.cpu(k);
  const float* bias = k.in.size() > 2 ? k.in[2].data<float>() : nullptr;
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  with_constant(activation, [&](auto known) {
    cpu::for_each(k.out[0].rows(), 2 * width, [=](int64_t row) {
      float* y = out + row * width;
      for (int64_t j = 0; j < width; ++j)
        y[j] = activated(known, bias != nullptr ? y[j] + bias[j] : y[j]);
    });
  });
}

}  // namespace lockstep
