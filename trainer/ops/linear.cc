#include "trainer/ops/linear.h"
#include "trainer/graph/apply.h"
#include "trainer/kernels/parallel.h"
#include "trainer/ops/shape.h"

namespace lockstep {

Specs MatMul::infer(const Specs& in) const {
  require_inputs(in, {DType::kF32, DType::kF32});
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
  Gradients gradients(2);
  if (b.needs[0]) {
    gradients[0] = transpose_a ? matmul(right, grad, {.transpose_b = true})
                               : matmul(grad, right, {.transpose_b = !transpose_b});
  }
  if (b.needs[1]) {
    gradients[1] = transpose_b ? matmul(grad, left, {.transpose_a = true})
                               : matmul(left, grad, {.transpose_a = !transpose_a});
  }
  return gradients;
}

Gemm MatMul::as_gemm(const Tensor& a, const Tensor& b, const Tensor& out, int64_t rows_of_a) const {
  return {.m = transpose_a ? a.width() : rows_of_a,
          .n = out.width(),
          .k = transpose_a ? rows_of_a : a.width(),
          .a = {a.data<float>(), a.width(), transpose_a},
          .b = {b.data<float>(), b.width(), transpose_b},
          .c = out.data<float>(),
          .c_stride = out.width()};
}

void MatMul::cpu(const KernelArgs& k) const {
  cpu::gemm(as_gemm(k.in[0], k.in[1], k.out[0], k.in[0].rows()));
}

Tensor matmul(const Tensor& a, const Tensor& b, MatMul form) { return apply(form, {a, b})[0]; }

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor product = matmul(x, weight, {.transpose_b = true});
  return bias.defined() ? add_bias(product, bias) : product;
}

Specs FusedLinear::infer(const Specs& in) const {
  require(in.size() == 2 || in.size() == 3, "needs an input, a weight and perhaps a bias");
  Specs product = kProduct.infer({in[0], in[1]});
  return in.size() == 2 ? product : AddBias().infer({product[0], in[2]});
}

std::function<void(const cpu::GemmTile&)> cpu::linear_epilogue(const float* bias,
                                                               Activation activation) {
  return [=](const GemmTile& tile) {
    const float* shift = bias != nullptr ? bias + tile.column : nullptr;
    with_constant(activation, [&](auto known) {
      for_each(tile.part.m, 2 * tile.part.n, [=, part = tile.part](int64_t row) {
        float* y = part.c + row * part.c_stride;
        for (int64_t j = 0; j < part.n; ++j)
          y[j] = activated(known, shift != nullptr ? y[j] + shift[j] : y[j]);
      });
    });
  };
}

void FusedLinear::cpu(const KernelArgs& k) const {
  const float* bias = k.in.size() > 2 ? k.in[2].data<float>() : nullptr;
  cpu::gemm(kProduct.as_gemm(k.in[0], k.in[1], k.out[0], k.in[0].rows()),
            cpu::linear_epilogue(bias, activation));
}

}  // namespace lockstep
