#include "trainer/ops/registry.h"

#include <map>

#include "base/text.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/ops/attention.h"
#include "trainer/ops/dropout.h"
#include "trainer/ops/elementwise.h"
#include "trainer/ops/embedding.h"
#include "trainer/ops/gates.h"
#include "trainer/ops/interaction.h"
#include "trainer/ops/linear.h"
#include "trainer/ops/loss.h"
#include "trainer/ops/norm.h"
#include "trainer/ops/output_loss.h"
#include "trainer/ops/pool.h"
#include "trainer/ops/positions.h"
#include "trainer/ops/rnn/recurrence.h"
#include "trainer/ops/shape.h"
#include "trainer/ops/update.h"

namespace lockstep {
namespace {

using OpTable = std::map<std::string, OpMaker, std::less<>>;

template <OpDefinition... Definitions>
struct OpList {
  static_assert((HasCudaKernel<Definitions> && ...), "a built-in op runs on both devices");
  static_assert((!detail::has_unlisted_field<Definitions>() && ...));

  static OpTable table() {
    return {{std::string(Definitions::info.name), make_op_of<Definitions>}...};
  }
};

using BuiltInOps =
    OpList<Activate, ActivateGrad, AdagradUpdate, AdamUpdate, Add, AddBias, AddSparse, ArgMax,
           Attention, AttentionGrad, AveragedRows, Cast, CatchUpAverage, ClipFactor, Concat,
           DenseEmbedding, Dropout, Embedding, Fill, FirstSegment, Flatten, FlattenGrad,
           FusedLinear, Gelu, GeluGrad, LogSoftmax, LogSoftmaxGrad, MatMul, Multiply,
           NegativeLogLikelihood, NegativeLogLikelihoodGrad, NextMask, Norm, NormGrad, NumberRows,
           OutputLoss, PairwiseDots, PairwiseDotsGrad, PooledEmbedding, Recurrence, RecurrenceGrad,
           RepeatColumn, RepeatRow, RotaryAngles, Rotate, ScalarLoss, ScalarLossGrad, Scale,
           SequencePool, SequencePoolGrad, SgdUpdate, SharedPoolGrad, SliceColumns,
           SoftmaxCrossEntropy, SoftmaxCrossEntropyGrad, Store, SumById, SumByLanes, SumColumns,
           SumOfSquares, SumRows, SwiGlu, SwiGluGrad, TokenPositions, UnpackIds>;

OpTable& known_ops() {
  static OpTable table = BuiltInOps::table();
  return table;
}

}  // namespace

void register_op(std::string_view name, OpMaker make) {
  if (known_ops().emplace(name, make).first->second != make) {
    throw InputError("another op is already named {}", quote(name));
  }
}

std::vector<std::string> op_names() {
  std::vector<std::string> names;
  for (const auto& [name, make] : known_ops()) names.push_back(name);
  return names;
}

Op make_op(std::string_view name, const Attributes& attributes) {
  const auto found = known_ops().find(name);
  if (found != known_ops().end()) return found->second(attributes);
  throw InputError(
      "this program has no op {}; a model with a custom op needs a program that passes it to "
      "register_op, such as the one that trained it",
      quote(name));
}

}  // namespace lockstep
