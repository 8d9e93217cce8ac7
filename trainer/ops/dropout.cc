#include "trainer/ops/dropout.h"
#include "trainer/ops/dropout_mask.h"

#include "trainer/graph/apply.h"
#include "trainer/kernels/parallel.h"

namespace lockstep {

Specs NextMask::infer(const Specs& in) const {
  require(in.size() == 1 && in[0] == DropoutWords::spec(in[0].device), "needs a dropout state");
  return in;
}

void NextMask::cpu(const KernelArgs& k) const {
  take_next_mask(k.in[0].data<int64_t>(), k.out[0].data<int64_t>());
}

Specs Dropout::infer(const Specs& in) const {
  require_inputs(in, {float_type_of(in[0]), DType::kI64, float_type_of(in.back())});
  require(in[1] == DropoutWords::spec(in[0].device), "needs the name of a mask");
  require(in[0].is_like(in[2].as(in[0].dtype)), "the layout must have the input's rows and shape");
  require(rate >= 0 && rate < 1, "the rate must be at least 0 and below 1");
  return {in[0]};
}

Gradients Dropout::vjp(const Backward& b) const {
  return {apply(*this, {b.grad[0], b.in[1], b.in[2]})[0]};
}

void Dropout::cpu(const KernelArgs& k) const {
  with_float_type(k.in[0], [&]<class T>() {
    const DropoutMask<T> mask(rate, k);
    cpu::for_each(k.out[0].rows(), 8 * k.out[0].width(),
                  [=](int64_t row) { mask.apply_to_row(row); });
  });
}

Tensor dropout(const Tensor& x, const Tensor& state, float rate) {
  return apply(Dropout{rate}, {x, apply(NextMask{}, {state})[0], x})[0];
}

}  // namespace lockstep
