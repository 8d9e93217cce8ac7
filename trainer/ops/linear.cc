#include "trainer/ops/linear.h"
#include "trainer/graph/apply.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/ops/shape.h"

namespace lockstep {

Specs MatMul::infer(const Specs& in) const {
  require_inputs(in, std::vector(2, operand_type(precision)));
  const Spec& a = in[0];
  const Spec& b = in[1];
  require(a.row_shape.size() == 1 && b.row_shape.size() == 1, "needs two matrices");
  require(!(transpose_a && transpose_b), "only one input can be transposed");
  if (transpose_a) {
    require(a.rows == b.rows, "the inputs must have the same rows");
    return {Spec::dense({a.width(), b.width()}, a.device)};
  }
  require(!b.rows.is_varying(), "the second input must have a fixed number of rows");
  require(a.width() == (transpose_b ? b.width() : b.rows.capacity()), "the inner sizes differ");
  return {a.with_rows_of({transpose_b ? b.rows.capacity() : b.width()})};
}

Gradients MatMul::vjp(const Backward& b) const {
  const Tensor& left = b.in[0];
  const Tensor& right = b.in[1];
  const Tensor& grad = b.grad[0];
  const auto product = [&](const Tensor& x, bool transpose_x, const Tensor& y, bool transpose_y) {
    return matmul(x, y, {transpose_x, transpose_y, precision});
  };
  Gradients gradients(2);
  if (b.needs[0]) {
    gradients[0] =
        transpose_a ? product(right, false, grad, true) : product(grad, false, right, !transpose_b);
  }
  if (b.needs[1]) {
    gradients[1] =
        transpose_b ? product(grad, true, left, false) : product(left, !transpose_a, grad, false);
  }
  return gradients;
}

Gemm MatMul::as_gemm(const Tensor& a, const Tensor& b, const Tensor& out, int64_t rows_of_a) const {
  return {.m = transpose_a ? a.width() : rows_of_a,
          .n = out.width(),
          .k = transpose_a ? rows_of_a : a.width(),
          .a = {a.address(), a.width(), transpose_a},
          .b = {b.address(), b.width(), transpose_b},
          .c = out.address(),
          .c_stride = out.width(),
          .precision = precision,
          .c_type = out.dtype()};
}

void MatMul::cpu(const KernelArgs& k) const {
  cpu::gemm(as_gemm(k.in[0], k.in[1], k.out[0], k.in[0].rows()));
}

Tensor matmul(const Tensor& a, const Tensor& b, MatMul form) {
  if (!a.defined() || !b.defined()) throw InputError("matmul: an input is undefined");
  if (form.precision == Precision::kF32) form.precision = current_context().precision;
  const DType operands = operand_type(form.precision);
  return apply(form, {cast(a, operands), cast(b, operands)})[0];
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor product = matmul(x, weight, {.transpose_b = true});
  return bias.defined() ? add_bias(product, cast(bias, product.dtype())) : product;
}

Specs FusedLinear::infer(const Specs& in) const {
  require(in.size() == 2 || in.size() == 3, "needs an input, a weight and perhaps a bias");
  Specs out = product().infer({in[0], in[1]});
  return in.size() == 2 ? out : AddBias().infer({out[0], in[2]});
}

void FusedLinear::cpu(const KernelArgs& k) const {
  cpu::gemm(product().as_gemm(k.in[0], k.in[1], k.out[0], k.in[0].rows()), epilogue(k.in));
}

}  // namespace lockstep
