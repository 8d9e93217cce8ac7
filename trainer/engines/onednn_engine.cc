#include <algorithm>

#include <oneapi/dnnl/dnnl.hpp>
#include "trainer/engines/engines.h"
#include "trainer/ops/elementwise.h"
#include "trainer/ops/linear.h"
#include "trainer/ops/shape.h"

namespace lockstep::engines {
namespace {

using compile::Dataflow;
using compile::Program;

/// A matmul and what is fused into it. Its tensors are slots of the group.
struct Product {
  MatMul form;
  size_t a = 0;
  size_t b = 0;
  std::optional<size_t> bias;
  Activation activation = Activation::kNone;
  Tensor result;
  size_t out = 0;
  /// With its sizes left open, so that one serves every batch and every tile.
  dnnl::matmul primitive;
};

const dnnl::engine& host() {
  static const dnnl::engine instance(dnnl::engine::kind::cpu, 0);
  return instance;
}

dnnl::memory::desc matrix(DType dtype, int64_t rows, int64_t columns, int64_t stride,
                          bool transposed = false) {
  return {{rows, columns},
          dtype == DType::kBf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32,
          transposed ? dnnl::memory::dims{1, stride} : dnnl::memory::dims{stride, 1}};
}

dnnl::matmul make_primitive(const Product& product) {
  constexpr int64_t kAny = DNNL_RUNTIME_DIM_VAL;
  const DType operands = operand_type(product.form.precision);
  const DType result = product.result.dtype();
  const auto a = matrix(operands, kAny, kAny, kAny, product.form.transpose_a);
  const auto b = matrix(operands, kAny, kAny, kAny, product.form.transpose_b);
  const auto bias = product.bias ? matrix(result, 1, kAny, kAny) : dnnl::memory::desc();
  const auto out = matrix(result, kAny, kAny, kAny);

  // oneDNN's ReLU turns NaN into 0, which would hide a divergence, so `run_tile` applies ours.
  const bool is_tanh = product.activation == Activation::kTanh;
  const bool has_post_op = is_tanh || product.activation == Activation::kSigmoid;
  const auto algorithm =
      is_tanh ? dnnl::algorithm::eltwise_tanh : dnnl::algorithm::eltwise_logistic;
  dnnl::post_ops post_ops;
  dnnl::primitive_attr attributes;
  const cpu::OneDnnOnOneThread scope;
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

template <class T>
void apply_relu(const Gemm& tile) {
  for (int64_t row = 0; row < tile.m; ++row) {
    for (T& y : std::span(static_cast<T*>(tile.c) + row * tile.c_stride, tile.n))
      y = activated(Activation::kRelu, y);
  }
}

/// Returns false if oneDNN failed.
bool run_tile(const Product& product, const Gemm& tile, const void* bias) {
  const auto memory = [](DType dtype, MatrixView view, int64_t rows, int64_t columns) {
    return dnnl::memory(matrix(dtype, rows, columns, view.stride, view.transposed), host(),
                        const_cast<void*>(view.data));
  };
  try {
    dnnl::stream stream(host());
    std::unordered_map<int, dnnl::memory> arguments = {
        {DNNL_ARG_SRC, memory(operand_type(tile.precision), tile.a, tile.m, tile.k)},
        {DNNL_ARG_WEIGHTS, memory(operand_type(tile.precision), tile.b, tile.k, tile.n)},
        {DNNL_ARG_DST, memory(tile.c_type, {tile.c, tile.c_stride}, tile.m, tile.n)}};
    if (bias != nullptr) arguments[DNNL_ARG_BIAS] = memory(tile.c_type, {bias, tile.n}, 1, tile.n);
    product.primitive.execute(stream, arguments);
    stream.wait();
  } catch (const std::exception&) {  // Nothing may leave a parallel loop.
    return false;
  }
  if (product.activation == Activation::kRelu)
    with_float_type(product.result, [&]<class T>() { apply_relu<T>(tile); });
  return true;
}

void run_product(const Product& product, const KernelArgs& k) {
  const Tensor& a = compile::slot(k, product.a);
  const Gemm whole =
      product.form.as_gemm(a, compile::slot(k, product.b), compile::slot(k, product.out), a.rows());
  const std::byte* bias = product.bias ? compile::slot(k, *product.bias).address() : nullptr;
  if (whole.k == 0) {  // The primitive would leave a sum over an empty batch unwritten.
    cpu::gemm(whole, {bias, product.activation});
    return;
  }
  cpu::for_each_tile(whole, [&](const Gemm& tile, int64_t column) {
    return run_tile(product, tile,
                    bias != nullptr ? bias + column * size_of(tile.c_type) : nullptr);
  });
}

class OneDnnEngine final : public compile::Engine {
 public:
  std::string name() const override { return "onednn"; }
  Device device() const override { return Device::kCpu; }

  bool takes(const Node& node, const Dataflow& flow) const override {
    if (node.inputs[0].dtype() == DType::kBf16 && !cpu::has_bf16_instructions()) return false;
    if (node.op.as<MatMul>() != nullptr) return true;
    const Node* product = flow.made_only_for<MatMul>(node.inputs[0], node);
    const bool follows_product =
        product != nullptr && takes(*product, flow) && product->is_backward == node.is_backward;
    // A computed bias could depend on the group itself.
    if (node.op.as<AddBias>() != nullptr)
      return follows_product && flow.producer(node.inputs[1]) == nullptr;
    if (node.op.as<Activate>() == nullptr) return false;
    const Node* biased = flow.made_only_for<AddBias>(node.inputs[0], node);
    return follows_product || (biased != nullptr && takes(*biased, flow));
  }

  compile::GroupKernel build(Program& group) override {
    std::vector<Product> products = collect_products(group);
    try {
      for (Product& product : products) product.primitive = make_primitive(product);
    } catch (const dnnl::error& error) {
      throw RuntimeError("{}", error.what());
    }
    return [products](const KernelArgs& k) {
      for (const Product& product : products) run_product(product, k);
    };
  }

 private:
  static std::vector<Product> collect_products(Program& group) {
    std::vector<Product> products;
    const auto slot_for = [&](const Tensor& value) {
      compile::keep_in_memory(group, value);
      return compile::slot_of(group, value);
    };
    for (const Node& node : group.graph.nodes) {
      if (const auto* form = node.op.as<MatMul>()) {
        products.push_back({.form = *form,
                            .a = slot_for(node.inputs[0]),
                            .b = slot_for(node.inputs[1]),
                            .result = node.outputs[0]});
        continue;
      }
      const auto product = std::ranges::find(products, node.inputs[0].id(),
                                             [](const Product& p) { return p.result.id(); });
      require(product != products.end(), "a post-op has no matmul before it");
      product->result = node.outputs[0];
      if (const auto* activation = node.op.as<Activate>()) {
        product->activation = activation->kind;
      } else {
        product->bias = slot_for(node.inputs[1]);
      }
    }
    for (Product& product : products) product.out = slot_for(product.result);
    return products;
  }
};

}  // namespace

std::shared_ptr<compile::Engine> make_onednn_engine() { return std::make_shared<OneDnnEngine>(); }

}  // namespace lockstep::engines
