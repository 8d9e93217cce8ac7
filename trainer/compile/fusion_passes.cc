#include <map>

#include "trainer/compile/passes.h"
#include "trainer/ops/cross_entropy.h"
#include "trainer/ops/embedding.h"
#include "trainer/ops/fused_linear.h"
#include "trainer/ops/pooled_embedding.h"
#include "trainer/ops/rows.h"
#include "trainer/ops/softmax_cross_entropy.h"
#include "trainer/ops/sparse_rows.h"

namespace lockstep::compile {
namespace {

/// Offers each node to `fuse`, which substitutes for it if it ends a pattern, and says whether it
/// did. The pattern's earlier nodes are then dead.
Program fuse_patterns(const Program& program,
                      const std::function<bool(const Node&, const Dataflow&, Rewriter&)>& fuse) {
  const Dataflow flow(program);
  Rewriter rewriter(program);
  for (const Node& node : program.graph.nodes) {
    if (!fuse(node, flow, rewriter)) rewriter.copy(node);
  }
  return remove_dead_code(rewriter.finish());
}

bool fuse_pool_forward(const Node& node, const Dataflow& flow, Rewriter& rewriter) {
  const auto* pool = node.op.as<SequencePool>();
  const Node* lookup =
      pool != nullptr ? flow.made_only_for<Embedding>(node.inputs[0], node) : nullptr;
  if (lookup == nullptr) return false;
  rewriter.substitute(node, PooledEmbedding{pool->is_test, pool->pooltype, pool->pad_value},
                      lookup->inputs);
  return true;
}

bool fuse_pool_backward(const Node& node, const Dataflow& flow, Rewriter& rewriter) {
  if (node.op.as<SumById>() == nullptr || node.inputs.size() != 2) return false;
  const Tensor& ids = node.inputs[0];
  const Node* spread = flow.made_only_for<SequencePoolGrad>(node.inputs[1], node);
  if (spread == nullptr || spread->inputs[1].spec().lod != ids.spec().lod) return false;
  Tensors inputs = spread->inputs;
  inputs[1] = ids;
  rewriter.substitute(node, PooledEmbeddingGrad{spread->op.as<SequencePoolGrad>()->pooltype},
                      inputs);
  return true;
}

}  // namespace

Program fuse_embedding_pool(const Program& program) {
  return fuse_patterns(program, [](const Node& node, const Dataflow& flow, Rewriter& rewriter) {
    return fuse_pool_forward(node, flow, rewriter) || fuse_pool_backward(node, flow, rewriter);
  });
}

Program fuse_cross_entropy(const Program& program) {
  std::map<const Node*, Tensor> normalizers;  // By the log_softmax that they stand for.
  return fuse_patterns(program, [&](const Node& node, const Dataflow& flow, Rewriter& rewriter) {
    if (node.op.as<NegativeLogLikelihood>() != nullptr) {
      const Node* softmax = flow.made_by<LogSoftmax>(node.inputs[0], node);
      if (softmax == nullptr) return false;
      normalizers[softmax] =
          rewriter.substitute(node, SoftmaxCrossEntropy{}, {softmax->inputs[0], node.inputs[1]})[1];
      return true;
    }
    if (node.op.as<LogSoftmaxGrad>() == nullptr) return false;
    const Node* picked = flow.made_only_for<NegativeLogLikelihoodGrad>(node.inputs[0], node);
    const Node* softmax = flow.made_by<LogSoftmax>(node.inputs[1], node);
    if (picked == nullptr || !normalizers.contains(softmax)) return false;
    rewriter.substitute(
        node, SoftmaxCrossEntropyGrad{},
        {picked->inputs[0], softmax->inputs[0], picked->inputs[1], normalizers[softmax]});
    return true;
  });
}

Program fuse_linear(const Program& program) {
  return fuse_patterns(program, [](const Node& node, const Dataflow& flow, Rewriter& rewriter) {
    const auto* activation = node.op.as<Activate>();
    const Node* biased =
        activation != nullptr ? flow.made_only_for<AddBias>(node.inputs[0], node) : nullptr;
    if (node.op.as<AddBias>() != nullptr) biased = &node;
    if (activation == nullptr && biased == nullptr) return false;

    const Node* product =
        flow.made_only_for<MatMul>((biased != nullptr ? *biased : node).inputs[0], node);
    if (product == nullptr || !product->op.as<MatMul>()->transpose_b) return false;
    Tensors inputs = product->inputs;
    if (biased != nullptr) inputs.push_back(biased->inputs[1]);
    rewriter.substitute(
        node, FusedLinear{activation != nullptr ? activation->kind : Activation::kNone}, inputs);
    return true;
  });
}

}  // namespace lockstep::compile
