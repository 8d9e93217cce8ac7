#include <algorithm>

#include "trainer/engines/engines.h"
#include "trainer/kernels/onednn_product.h"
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
  std::optional<cpu::OneDnnProduct> primitive;
};

void run_product(const Product& product, const KernelArgs& k) {
  const Tensor& a = compile::slot(k, product.a);
  const Gemm whole =
      product.form.as_gemm(a, compile::slot(k, product.b), compile::slot(k, product.out), a.rows());
  const float* bias = product.bias ? compile::slot(k, *product.bias).data<float>() : nullptr;
  // The primitive takes F32 factors, and would leave a sum over an empty batch unwritten.
  if (whole.k == 0 || whole.precision == Precision::kBf16) {
    cpu::gemm(whole, cpu::linear_epilogue(bias, product.activation));
    return;
  }
  cpu::for_each_tile(whole, [&](const cpu::GemmTile& tile) {
    return product.primitive->run(tile.part, tile.part.a.data, tile.part.b.data,
                                  bias != nullptr ? bias + tile.column : nullptr);
  });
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
    for (Product& product : products) {
      product.primitive.emplace(cpu::OneDnnProduct::Form{.transpose_a = product.form.transpose_a,
                                                         .transpose_b = product.form.transpose_b,
                                                         .has_bias = product.bias.has_value(),
                                                         .activation = product.activation});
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
