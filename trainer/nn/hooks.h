#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>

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

}  // namespace lockstep::nn
