#include <omp.h>

#include <atomic>
#include <oneapi/dnnl/dnnl.hpp>

#include "trainer/engines/engines.h"
#include "trainer/ops/activation.h"
#include "trainer/ops/matmul.h"
#include "trainer/ops/rows.h"
#include "trainer/tensor/parallel.h"

namespace lockstep::engines {
namespace {

using compile::Dataflow;
using compile::Program;
using Layout = dnnl::memory::desc;

const dnnl::engine& host() {
  static const dnnl::engine instance(dnnl::engine::kind::cpu, 0);
  return instance;
}

Layout matrix(int64_t rows, int64_t columns, int64_t stride, bool transposed = false) {
  return {{rows, columns},
          dnnl::memory::data_type::f32,
          transposed ? dnnl::memory::dims{1, stride} : dnnl::memory::dims{stride, 1}};
}

/// A matmul and what is fused into it. Its tensors are slots of the group.
struct Product {
  MatMul form;
  size_t a = 0;
  size_t b = 0;
  std::optional<size_t> bias;
  Activation activation = Activation::kNone;
  Tensor result;
  size_t out = 0;
  dnnl::matmul primitive;
};

/// Sizes are left open, so that one primitive serves every batch and every tile.
dnnl::matmul make_primitive(const Product& product) {
  constexpr int64_t kAny = DNNL_RUNTIME_DIM_VAL;
  const Layout a = matrix(kAny, kAny, kAny, product.form.transpose_a);
  const Layout b = matrix(kAny, kAny, kAny, product.form.transpose_b);
  const Layout bias = product.bias ? matrix(1, kAny, kAny) : Layout();
  const Layout out = matrix(kAny, kAny, kAny);
  // oneDNN's ReLU turns NaN into 0, which would hide a divergence, so `run_tile` applies ours.
  const bool has_post_op =
      product.activation == Activation::kTanh || product.activation == Activation::kSigmoid;
  const auto algorithm = product.activation == Activation::kTanh
                             ? dnnl::algorithm::eltwise_tanh
                             : dnnl::algorithm::eltwise_logistic;
  dnnl::post_ops post_ops;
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

dnnl_status_t run_tile(const Product& product, const Gemm& tile, const float* bias) {
  const auto memory = [](const Layout& layout, const float* data) {
    return dnnl::memory(layout, host(), const_cast<float*>(data));
  };
  try {
    omp_set_num_threads(1);
    dnnl::stream stream(host());
    std::unordered_map<int, dnnl::memory> arguments = {
        {DNNL_ARG_SRC,
         memory(matrix(tile.m, tile.k, tile.a.stride, tile.a.transposed), tile.a.data)},
        {DNNL_ARG_WEIGHTS,
         memory(matrix(tile.k, tile.n, tile.b.stride, tile.b.transposed), tile.b.data)},
        {DNNL_ARG_DST, memory(matrix(tile.m, tile.n, tile.c_stride), tile.c)}};
    if (bias != nullptr) arguments[DNNL_ARG_BIAS] = memory(matrix(1, tile.n, tile.n), bias);
    product.primitive.execute(stream, arguments);
    stream.wait();
    for (int64_t row = 0; row < tile.m && product.activation == Activation::kRelu; ++row) {
      for (float& y : std::span(tile.c + row * tile.c_stride, tile.n))
        y = activated(Activation::kRelu, y);
    }
    return dnnl_success;
  } catch (const dnnl::error& error) {
    return error.status;
  } catch (const std::exception&) {  // Nothing may leave a parallel loop.
    return dnnl_runtime_error;
  }
}

// The same tiles as the ordinary kernel, one thread each, so that threads change no bit.
void run_product(const Product& product, const KernelArgs& k) {
  const Tensor& a = compile::slot(k, product.a);
  const Gemm whole =
      product.form.as_gemm(a, compile::slot(k, product.b), compile::slot(k, product.out), a.rows());
  const float* bias = product.bias ? compile::slot(k, *product.bias).data<float>() : nullptr;
  if (whole.k == 0) {  // A sum over an empty batch, which oneDNN would leave unwritten.
    for (int64_t i = 0; i < whole.m * whole.n; ++i) {
      whole.c[i] = activated(product.activation, bias != nullptr ? bias[i % whole.n] : 0.0F);
    }
    return;
  }
  const cpu::GemmTiles tiles(whole);
  std::atomic<int> failure = dnnl_success;
  cpu::for_each(tiles.count(), tiles.cost(), [&](int64_t tile) {
    const float* tile_bias = bias != nullptr ? bias + tiles.first_column(tile) : nullptr;
    if (const auto status = run_tile(product, tiles[tile], tile_bias); status != dnnl_success)
      failure = status;
  });
  if (failure != dnnl_success)
    throw RuntimeError("engine onednn failed with status {}", failure.load());
}

class OneDnnEngine final : public compile::Engine {
 public:
  std::string name() const override { return "onednn"; }
  Device device() const override { return Device::kCpu; }

  bool takes(const Node& node, const Dataflow& flow) const override {
    if (node.op.as<MatMul>() != nullptr) return true;
    const Node* product = flow.made_only_for<MatMul>(node.inputs[0], node);
    const bool follows_product = product != nullptr && product->is_backward == node.is_backward;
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
