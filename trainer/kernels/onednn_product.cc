#include "trainer/kernels/onednn_product.h"

#include <omp.h>

#include <oneapi/dnnl/dnnl.hpp>
#include <span>

namespace lockstep::cpu {
namespace {

using Layout = dnnl::memory::desc;

const dnnl::engine& host() {
  static const dnnl::engine instance(dnnl::engine::kind::cpu, 0);
  return instance;
}

Layout matrix(int64_t rows, int64_t columns, int64_t stride, bool transposed = false,
              bool is_bf16 = false) {
  return {{rows, columns},
          is_bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32,
          transposed ? dnnl::memory::dims{1, stride} : dnnl::memory::dims{stride, 1}};
}

dnnl::matmul make_primitive(const OneDnnProduct::Form& form) {
  constexpr int64_t kAny = DNNL_RUNTIME_DIM_VAL;
  const Layout a = matrix(kAny, kAny, kAny, form.transpose_a, form.is_bf16);
  const Layout b = matrix(kAny, kAny, kAny, form.transpose_b, form.is_bf16);
  const Layout bias = form.has_bias ? matrix(1, kAny, kAny) : Layout();
  const Layout out = matrix(kAny, kAny, kAny);
  // oneDNN's ReLU turns NaN into 0, which would hide a divergence, so `run` applies ours.
  const bool has_post_op =
      form.activation == Activation::kTanh || form.activation == Activation::kSigmoid;
  const auto algorithm = form.activation == Activation::kTanh ? dnnl::algorithm::eltwise_tanh
                                                              : dnnl::algorithm::eltwise_logistic;
  dnnl::post_ops post_ops;
  if (form.accumulate) post_ops.append_sum();
  dnnl::primitive_attr attributes;
  omp_set_num_threads(1);
#if DNNL_VERSION_MAJOR >= 3
  if (has_post_op) post_ops.append_eltwise(algorithm, 0, 0);
  attributes.set_post_ops(post_ops);
  return dnnl::matmul(dnnl::matmul::primitive_desc(host(), a, b, bias, out, attributes));
#else
  if (has_post_op) post_ops.append_eltwise(1, algorithm, 0, 0);
  attributes.set_post_ops(post_ops);
  return dnnl::matmul(dnnl::matmul::primitive_desc({a, b, bias, out}, attributes, host()));
#endif
}

}  // namespace

struct OneDnnProduct::Primitive {
  dnnl::matmul matmul;
};

OneDnnProduct::OneDnnProduct(Form form) : form_(form) {
  try {
    primitive_ = std::make_shared<Primitive>(Primitive{make_primitive(form)});
  } catch (const dnnl::error& error) {
    throw RuntimeError("{}", error.what());
  }
}

bool OneDnnProduct::run(const Gemm& sizes, const void* a, const void* b, const float* bias) const {
  const auto memory = [](const Layout& layout, const void* data) {
    return dnnl::memory(layout, host(), const_cast<void*>(data));
  };
  try {
    omp_set_num_threads(1);
    dnnl::stream stream(host());
    std::unordered_map<int, dnnl::memory> arguments = {
        {DNNL_ARG_SRC,
         memory(matrix(sizes.m, sizes.k, sizes.a.stride, form_.transpose_a, form_.is_bf16), a)},
        {DNNL_ARG_WEIGHTS,
         memory(matrix(sizes.k, sizes.n, sizes.b.stride, form_.transpose_b, form_.is_bf16), b)},
        {DNNL_ARG_DST, memory(matrix(sizes.m, sizes.n, sizes.c_stride), sizes.c)}};
    if (form_.has_bias) arguments[DNNL_ARG_BIAS] = memory(matrix(1, sizes.n, sizes.n), bias);
    primitive_->matmul.execute(stream, arguments);
    stream.wait();
  } catch (const std::exception&) {  // Nothing may leave a parallel loop.
    return false;
  }
  for (int64_t row = 0; row < sizes.m && form_.activation == Activation::kRelu; ++row) {
    for (float& y : std::span(sizes.c + row * sizes.c_stride, sizes.n))
      y = activated(Activation::kRelu, y);
  }
  return true;
}

}  // namespace lockstep::cpu
