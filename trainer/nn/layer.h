#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>
#include "trainer/compile/guards.h"
#include "trainer/graph/apply.h"
#include "trainer/nn/state.h"
#include "trainer/ops/dropout.h"
#include "trainer/tensor/tensor.h"

namespace lockstep::nn {

class Layer;

/// Runs before `forward`. A result replaces the inputs.
using PreHook = std::function<std::optional<Tensors>(Layer&, const Tensors& inputs)>;
/// Runs after `forward`. A result replaces the outputs.
using PostHook =
    std::function<std::optional<Tensors>(Layer&, const Tensors& inputs, const Tensors& outputs)>;

/// A layer's hooks, by id. Ids rise, so hooks run in the order in which they were added.
///
/// A running hook may add or remove any hook. One that is removed does not run again, and one
/// that is added first runs in the next call.
struct HookTable {
  std::map<int64_t, std::shared_ptr<const PreHook>> pre;
  std::map<int64_t, std::shared_ptr<const PostHook>> post;
  int64_t next_id = 0;

  bool empty() const { return pre.empty() && post.empty(); }
  /// Such as "[0, 2]": the ids.
  std::string describe() const;
  Tensors run_pre(Layer& layer, Tensors inputs) const;
  Tensors run_post(Layer& layer, const Tensors& inputs, Tensors outputs) const;
};

/// Dropping a handle leaves its hook in place.
class HookHandle {
 public:
  HookHandle() = default;
  HookHandle(std::weak_ptr<HookTable> table, int64_t id) : table_(std::move(table)), id_(id) {}

  /// Harmless if the hook, or its layer, is already gone.
  void remove() const;

 private:
  std::weak_ptr<HookTable> table_;
  int64_t id_ = 0;
};

/// All that a model's randomness depends on, besides the model itself.
struct RandomPosition {
  uint64_t seed = 0;
  int64_t step = 0;
  /// The index, in the step's global batch, of the first example of the coming pass.
  int64_t first_example = 0;
};

/// A function of tensors that may own parameters, buffers and other layers.
///
/// Derive from LayerOf<YourLayer>. Keep tensors and sublayers only through `add_parameter`,
/// `add_buffer` and `add_child`, and refer to them by slot: a deep copy replaces what those hold,
/// and copies all other members as they are. A setting that `forward` reads must be const, or else
/// a compile::Attr, so that a static graph notices when it changes.
class Layer {
 public:
  virtual ~Layer() = default;
  Layer& operator=(const Layer&) = delete;

  /// Runs the pre hooks, `build_once` the first time, `forward`, and the post hooks.
  Tensors operator()(const Tensors& inputs) {
    return takes_quick_path() ? forward(inputs) : call_in_full(inputs);
  }
  /// Whether a call made now would go straight to `forward`.
  bool takes_quick_path() const {
    const Context& context = current_context();
    return !needs_build_ && hooks_->empty() && !context.tracing && context.profiler == nullptr;
  }

  virtual Tensors forward(const Tensors& inputs) = 0;
  /// Creates what depends on the inputs' specs. If it throws, the next call tries again.
  virtual void build_once(const Tensors& /*inputs*/) {}

  HookHandle add_pre_hook(PreHook hook);
  HookHandle add_post_hook(PostHook hook);

  const std::string& name() const { return name_; }
  bool is_training() const { return training_.get(); }
  /// These two reach every sublayer. Layers start in training mode.
  void set_training(bool training);
  /// Call before each pass, and before the first so that the seed decides the initial weights.
  void seek(const RandomPosition& position);

  /// Every tensor of this layer and its sublayers. A tied one appears once, under its first key.
  State state() const;
  /// Those of them that are trained.
  State parameters() const;
  /// Ends the training of a parameter, wherever this layer or a sublayer holds it. It is then like
  /// a buffer: `state` and checkpoints have it, and `parameters` does not.
  void freeze(const Tensor& parameter);
  /// Puts a tensor of the same spec in the place of this layer's own with this key.
  void replace_tensor(const std::string& key, const Tensor& replacement);

  /// Wherever this layer or a sublayer holds one of these values, it takes this handle to it.
  void rebind(const Tensors& moved);

  /// Shares no memory with this layer. Tied tensors and shared sublayers stay so within the copy.
  /// Keys stay as they are, and each tensor's name gains the suffix _deepcopy_N. The copy starts
  /// with the same hooks. The tensors in `shared` are an exception: it holds those very ones.
  std::shared_ptr<Layer> deep_copy(const Tensors& shared = {}) const;

 protected:
  enum class TensorSlot { kNone = -1 };
  enum class ChildSlot {};

  Layer(std::string name, bool has_build_once);
  Layer(const Layer&) = default;

  /// An unnamed tensor is named <layer>.<key>. Adding another layer's tensor ties the two.
  /// Throws an InputError if the name marks the parameter as not persistable.
  TensorSlot add_parameter(const std::string& key, const Tensor& tensor);
  /// A parameter drawn evenly from +-`range`, by the seed and its place in the model.
  TensorSlot add_random_parameter(const std::string& key, const Shape& shape, Device device,
                                  float range);
  /// Likewise, one rank's rows of such a table.
  TensorSlot add_random_parameter(const std::string& key, const RowSplit& split, int64_t width,
                                  Device device, float range);
  /// Likewise, from a normal distribution.
  TensorSlot add_normal_parameter(const std::string& key, const Shape& shape, Device device,
                                  float deviation);
  /// State that no gradient updates.
  TensorSlot add_buffer(const std::string& key, const Tensor& tensor);
  /// The buffer from which `dropout` draws masks. `seek` sets it, and it is never saved.
  TensorSlot add_dropout_state(Device device);
  ChildSlot add_child(std::shared_ptr<Layer> layer);

  /// Undefined for kNone.
  Tensor tensor(TensorSlot slot) const;
  /// False for a frozen parameter, a buffer and kNone.
  bool is_trained(TensorSlot slot) const;
  Layer& child(ChildSlot slot) const { return *children_.at(static_cast<size_t>(slot)); }

 private:
  struct CopyMemo;

  virtual std::shared_ptr<Layer> shallow_copy() const = 0;
  std::shared_ptr<Layer> deep_copy(CopyMemo& memo) const;
  Tensors call_in_full(const Tensors& inputs);
  void build(const Tensors& inputs);
  void name_tensor(const KeyedTensor& entry) const;
  TensorSlot add_tensor(const KeyedTensor& entry);
  void collect_state(const std::string& prefix, State& state) const;
  void set_random_words(const DropoutWords& words);

  std::string name_;
  bool needs_build_;
  compile::Attr<bool> training_{name_, "training", true};
  std::shared_ptr<HookTable> hooks_ = std::make_shared<HookTable>();
  /// Like the hooks, it is shared with the guards of any graph that has traced this layer.
  std::shared_ptr<State> tensors_ = std::make_shared<State>();
  std::vector<std::shared_ptr<Layer>> children_;
  compile::Attr<size_t> member_count_{name_, "members", 0,
                                      compile::TrackedVariable::Kind::kContainer};
  DropoutWords random_;
  TensorSlot dropout_state_ = TensorSlot::kNone;
};

/// Tells Layer how to copy a `Derived`, and whether it has a `build_once`.
template <class Derived>
class LayerOf : public Layer {
 protected:
  explicit LayerOf(std::string name)
      : Layer(std::move(name),
              !std::is_same_v<decltype(&Derived::build_once), decltype(&Layer::build_once)>) {}

 private:
  std::shared_ptr<Layer> shallow_copy() const final {
    return std::make_shared<Derived>(static_cast<const Derived&>(*this));
  }
};

/// For `forward`: throws an InputError unless there is exactly one input.
const Tensor& only_input(const Tensors& inputs);

}  // namespace lockstep::nn
