#pragma once

#include <concepts>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>
#include "trainer/graph/attributes.h"
#include "trainer/tensor/memory.h"
#include "trainer/tensor/tensor.h"

namespace lockstep {

/// Rows to be added to a table. Row `ids[i]` of the table gets row i of `values`, or if `sources`
/// is defined, row `sources[i]`. Ids may repeat: `sum_by_id` adds those up, in order.
struct SparseRows {
  Tensor ids;
  Tensor values;
  Tensor sources;
  /// Whether the ids rise strictly, and there are no sources.
  bool is_summed = false;
  /// If defined, the rows have sources, and are those of several lanes, one after another. Lane k
  /// has rows `lane_starts[k]` to `lane_starts[k + 1]` - 1 of `values`. An id's rows are then added
  /// up within each lane first, as the lane's rank would before it sends them to a shard's owner.
  Tensor lane_starts;
};

/// The gradient of one tensor: a dense part plus any number of sparse ones. With neither, it is
/// zero. Only parameters get sparse parts.
struct Gradient {
  Gradient() = default;
  Gradient(Tensor values) : dense(std::move(values)) {}     // NOLINT(google-explicit-constructor)
  Gradient(SparseRows rows) : sparse({std::move(rows)}) {}  // NOLINT(google-explicit-constructor)

  bool is_zero() const { return !dense.defined() && sparse.empty(); }

  Tensor dense;
  /// If defined, rows *share* their gradients: row i has row `sources[i]` of `dense`. That spares
  /// an embedding that is pooled a gradient for each token. See Backward::may_share_rows.
  Tensor sources;
  std::vector<SparseRows> sparse;
};

/// From `vjp`: one for each input. Those left off the end are zero.
using Gradients = std::vector<Gradient>;

/// What an op's `vjp` is given.
struct Backward {
  /// Placeholders, except for the values that the op's info says it saves.
  const Tensors& in;
  const Tensors& out;
  /// The gradient of each output. Undefined for an output that the loss does not depend on.
  const Tensors& grad;
  /// For each input, whether anyone wants its gradient.
  const std::vector<bool>& needs;
  /// Whether the first input's gradient may share rows.
  bool may_share_rows = false;
  /// For an op that takes shared rows: the sources of the first gradient, if it has any.
  Tensor sources;
};

inline constexpr bool kBuiltWithCuda = LOCKSTEP_WITH_CUDA != 0;

/// Some of an op's inputs or outputs, by position.
class Positions {
 public:
  constexpr Positions() = default;
  constexpr Positions(std::initializer_list<int> positions) {
    for (const int position : positions) mask_ |= 1U << position;
  }
  static constexpr Positions all() {
    Positions positions;
    positions.mask_ = UINT32_MAX;
    return positions;
  }
  constexpr bool contains(size_t position) const {
    return position < 32 ? ((mask_ >> position) & 1U) != 0 : mask_ == UINT32_MAX;
  }
  constexpr bool empty() const { return mask_ == 0; }

 private:
  uint32_t mask_ = 0;
};

/// What code that knows no particular op needs to know about one.
struct OpInfo {
  std::string_view name;
  /// Outputs that are kept for backward and hidden from the caller.
  Positions intermediates;
  /// The values that `vjp` reads, besides the intermediates. The tape lets go of all others.
  Positions saved_inputs;
  Positions saved_outputs;
  /// Inputs of which the kernels use the spec alone. They may be placeholders.
  Positions spec_only_inputs;
  /// Inputs that the kernels change in place. Such an op is never dropped, merged or moved.
  Positions overwritten_inputs;
  /// On the GPU a library runs it over all rows of the capacity, on which its bits may depend.
  bool runs_at_capacity = false;
  /// On the GPU the capacity of its innermost sequences decides which kernel runs, and so the bits.
  bool chooses_by_sequences = false;
  /// False if its GPU kernel may wait, or read a count on the host. It then runs between CUDA
  /// graphs.
  bool capturable = true;
  /// Inputs whose memory the first output may take in a static graph, if that is their last use.
  /// The kernels must then read an element before they write the one in its place.
  Positions reusable_inputs;
  /// Inputs that its kernels take in BF16, if they all are. `apply` widens any other BF16 input. An
  /// op that lists none also has its outputs narrowed again, unless it keeps them in F32.
  Positions bf16_inputs;
  bool keeps_f32 = false;
  /// Whether `vjp` takes a gradient whose rows are shared.
  bool takes_shared_rows = false;
};

/// A kernel fills the outputs that it is handed, on the stream that it is handed.
struct KernelArgs {
  Stream& stream;
  const Tensors& in;
  const Tensors& out;
};

/// An op is a struct whose fields are its attributes (see attributes.h), and which has:
///
///   info     an OpInfo
///   infer    the specs of its outputs; throws an InputError for inputs that it cannot take
///   cpu      its kernel, in <op>.cc
///   cuda     its kernel, in <op>.cu; an op that declares none refuses to run on a GPU
///   vjp      if it is differentiable: the gradients of its inputs, computed with other ops
///
/// One that is not always capturable may have `cuda_is_capturable(specs)`, in <op>.cu, to say for
/// which inputs it is.
template <class T>
concept OpDefinition = requires(const T op, const Specs& specs, const KernelArgs& args) {
  { op.info } -> std::convertible_to<OpInfo>;
  { op.infer(specs) } -> std::same_as<Specs>;
  op.cpu(args);
};

// These have names since the nvcc of CUDA 12.0 rejects such a `requires` inside an `if constexpr`.
template <class T>
concept HasCudaKernel = requires(const T op, const KernelArgs& args) { op.cuda(args); };
template <class T>
concept ChoosesCapture = requires(const T op, const Specs& specs) { op.cuda_is_capturable(specs); };
template <class T>
concept HasVjp = requires(const T op, const Backward& backward) { op.vjp(backward); };

/// Any op, as an immutable value.
class Op {
 public:
  template <OpDefinition Definition>
  Op(Definition definition)  // NOLINT(google-explicit-constructor)
      : erased_(std::make_shared<Holder<Definition>>(std::move(definition))) {}

  const OpInfo& info() const { return erased_->info(); }
  std::string_view name() const { return info().name; }
  Attributes attributes() const { return erased_->attributes(); }

  /// Null unless this is a `Definition`.
  template <OpDefinition Definition>
  const Definition* as() const {
    const auto* holder = dynamic_cast<const Holder<Definition>*>(erased_.get());
    return holder != nullptr ? &holder->op : nullptr;
  }

  /// Errors name the op and its inputs.
  Specs infer(const Specs& inputs) const;
  /// Runs the kernel of the stream's device.
  void run(Stream& stream, const Tensors& inputs, const Tensors& outputs) const;
  /// Whether its GPU kernel can be part of a CUDA graph, for these inputs on the GPU.
  bool is_capturable(const Specs& inputs) const { return erased_->is_capturable(inputs); }
  /// Throws an InputError if the op is not differentiable.
  Gradients vjp(const Backward& backward) const { return erased_->vjp(backward); }

  bool operator==(const Op& other) const {
    return name() == other.name() && attributes() == other.attributes();
  }

 private:
  struct Erased {
    virtual ~Erased() = default;
    virtual const OpInfo& info() const = 0;
    virtual Attributes attributes() const = 0;
    virtual Specs infer(const Specs& inputs) const = 0;
    virtual void run(const KernelArgs& args) const = 0;
    virtual bool is_capturable(const Specs& inputs) const = 0;
    virtual Gradients vjp(const Backward& backward) const = 0;
  };

  template <class Definition>
  struct Holder final : Erased {
    explicit Holder(Definition definition) : op(std::move(definition)) {}

    const OpInfo& info() const override { return op.info; }
    Attributes attributes() const override { return attributes_of(op); }
    Specs infer(const Specs& inputs) const override { return op.infer(inputs); }

    void run(const KernelArgs& args) const override {
      if (args.stream.device() == Device::kCpu) {
        op.cpu(args);
      } else if constexpr (kBuiltWithCuda && HasCudaKernel<Definition>) {
        op.cuda(args);
      } else {
        throw InputError("{} has no CUDA kernel; write one, or use --device cpu", info().name);
      }
    }

    bool is_capturable([[maybe_unused]] const Specs& inputs) const override {
      if constexpr (kBuiltWithCuda && ChoosesCapture<Definition>) {
        return op.cuda_is_capturable(inputs);
      } else {
        return info().capturable;
      }
    }

    Gradients vjp([[maybe_unused]] const Backward& backward) const override {
      if constexpr (HasVjp<Definition>) {
        return op.vjp(backward);
      } else {
        throw InputError("{} has no gradient", info().name);
      }
    }

    Definition op;
  };

  std::shared_ptr<const Erased> erased_;
};

/// Such as "dropout{rate=0.1}".
std::string to_string(const Op& op);

/// For `infer`: throws an InputError with `otherwise` unless the condition holds.
void require(bool condition, std::string_view otherwise);
/// For `infer`: requires exactly these element types, in this order.
void require_inputs(const Specs& inputs, const std::vector<DType>& dtypes);
/// For `infer`: the type of this input if it is a float, and otherwise F32.
inline DType float_type_of(const Spec& input) { return input.with_rows_of({}).dtype; }

/// One application of an op. Edges are implied: a node reads the values whose ids others define.
struct Node {
  Op op;
  Tensors inputs;
  /// Intermediates included.
  Tensors outputs;
  /// Whether `grad` had begun to walk back by then.
  bool is_backward = false;
  /// Whether backward computes again here what forward has let go of. To merge the two would undo
  /// that.
  bool is_repeat = false;
  /// On a tape: the nodes of one `with_recomputation` share a number other than 0.
  size_t segment = 0;
};

/// Ops in the order in which they ran, or would run. The autograd tape is a Graph.
struct Graph {
  std::vector<Node> nodes;
};

}  // namespace lockstep
