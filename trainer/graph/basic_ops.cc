#include "trainer/graph/basic_ops.h"
#include "trainer/graph/apply.h"
#include "trainer/graph/elementwise.h"

namespace lockstep {

Specs Add::infer(const Specs& in) const { return infer_elementwise(in, 2); }

void Add::cpu(const KernelArgs& k) const { cpu::map_elements(k.out[0], *this, k.in[0], k.in[1]); }

Tensor add(const Tensor& a, const Tensor& b) { return apply(Add{}, {a, b})[0]; }

Specs Fill::infer(const Specs& in) const {
  require(in.size() == 1, "needs one input");
  return {in[0].with_rows_of(in[0].row_shape)};
}

void Fill::cpu(const KernelArgs& k) const { cpu::map_elements(k.out[0], *this); }

Tensor fill_like(const Tensor& like, float value) { return apply(Fill{value}, {like})[0]; }

Specs Cast::infer(const Specs& in) const {
  require_inputs(in, {float_type_of(in[0])});
  return {in[0].as(in[0].dtype == DType::kF32 ? DType::kBf16 : DType::kF32)};
}

void Cast::cpu(const KernelArgs& k) const {
  const Tensor& out = k.out[0];
  if (out.dtype() == DType::kBf16) {
    cpu::map_values(out.size(), out.data<Bf16>(), *this, k.in[0].data<float>());
  } else {
    cpu::map_values(out.size(), out.data<float>(), *this, k.in[0].data<Bf16>());
  }
}

Tensor cast(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype || !is_float(x.dtype())) return x;
  return x.bf16_copy() != nullptr ? *x.bf16_copy() : apply(Cast{}, {x})[0];
}

Specs Store::infer(const Specs& in) const {
  require(in.size() == 2 && in[0].is_like(in[1]) && !in[0].rows.is_varying(),
          "needs two tensors of one fixed shape");
  return {};
}

void Store::cpu(const KernelArgs& k) const {
  const std::span<std::byte> to = k.in[0].bytes();
  const std::byte* from = k.in[1].bytes().data();
  if (to.data() != from) copy_bytes(k.stream.device(), to.data(), from, to.size());
}

}  // namespace lockstep
