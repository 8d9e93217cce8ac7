#include "trainer/nn/hooks.h"

#include "base/text.h"

namespace lockstep::nn {
namespace {

template <class Hooks, class Call>
Tensors run_hooks(const Hooks& live, Tensors values, const Call& call) {
  for (const auto& [id, hook] : Hooks(live)) {
    if (!live.contains(id)) continue;
    if (std::optional<Tensors> replacement = call(*hook, values)) values = std::move(*replacement);
  }
  return values;
}

}  // namespace

std::string HookTable::describe() const {
  std::vector<int64_t> ids;
  for (const auto& [id, hook] : pre) ids.push_back(id);
  for (const auto& [id, hook] : post) ids.push_back(id);
  return format_shape(ids);
}

Tensors HookTable::run_pre(Layer& layer, Tensors inputs) const {
  return run_hooks(pre, std::move(inputs),
                   [&](const PreHook& hook, const Tensors& latest) { return hook(layer, latest); });
}

Tensors HookTable::run_post(Layer& layer, const Tensors& inputs, Tensors outputs) const {
  return run_hooks(post, std::move(outputs), [&](const PostHook& hook, const Tensors& latest) {
    return hook(layer, inputs, latest);
  });
}

void HookHandle::remove() const {
  if (const std::shared_ptr<HookTable> table = table_.lock()) {
    table->pre.erase(id_);
    table->post.erase(id_);
  }
}

}  // namespace lockstep::nn
