#include "trainer/nn/layer.h"
#include <algorithm>
#include <atomic>
#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/persistability.h"
#include "trainer/kernels/random.h"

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

using Kind = compile::TrackedVariable::Kind;

struct Layer::CopyMemo {
  std::map<uint64_t, Tensor> tensors;
  std::map<const Layer*, std::shared_ptr<Layer>> layers;
};

Layer::Layer(std::string name, bool has_build_once)
    : name_(std::move(name)),
      needs_build_(has_build_once),
      random_{.key = static_cast<int64_t>(hash(name_))} {}

Tensors Layer::call_in_full(const Tensors& inputs) {
  if (compile::Tracker* tracker = compile::Tracker::current()) {
    tracker->track(hooks_.get(),
                   {Kind::kContainer, name_ + ".hooks",
                    [hooks = hooks_](auto& /*inputs*/) { return hooks->describe(); }});
  }
  const Tensors hooked = hooks_->run_pre(*this, inputs);
  if (needs_build_) build(hooked);
  member_count_.get();  // Leaves a guard, since `forward` may go over all sublayers or tensors.
  Tensors outputs;
  {
    const ProfileSpan span(name_);
    outputs = forward(hooked);
  }
  return hooks_->run_post(*this, hooked, std::move(outputs));
}

void Layer::build(const Tensors& inputs) {
  const ContextScope unrecorded({});
  const size_t tensors_before = tensors_->size();
  const size_t children_before = children_.size();
  const TensorSlot dropout_state_before = dropout_state_;
  try {
    build_once(inputs);
  } catch (...) {
    tensors_->resize(tensors_before);
    children_.resize(children_before);
    dropout_state_ = dropout_state_before;
    throw;
  }
  needs_build_ = false;
}

HookHandle Layer::add_pre_hook(PreHook hook) {
  hooks_->pre[hooks_->next_id] = std::make_shared<PreHook>(std::move(hook));
  return {hooks_, hooks_->next_id++};
}

HookHandle Layer::add_post_hook(PostHook hook) {
  hooks_->post[hooks_->next_id] = std::make_shared<PostHook>(std::move(hook));
  return {hooks_, hooks_->next_id++};
}

void Layer::set_training(bool training) {
  training_.set(training);
  for (const auto& layer : children_) layer->set_training(training);
}

void Layer::seek(const RandomPosition& position) {
  set_random_words({static_cast<int64_t>(hash_combine(position.seed, 0)), position.step,
                    position.first_example});
}

void Layer::set_random_words(const DropoutWords& words) {
  random_ = words;
  if (dropout_state_ != TensorSlot::kNone) tensor(dropout_state_).upload(random_.to_vector());
  for (const auto& layer : children_) {
    DropoutWords inner = words;
    inner.key = static_cast<int64_t>(hash(layer->name(), words.key));
    layer->set_random_words(inner);
  }
}

void Layer::collect_state(const std::string& prefix, State& state) const {
  for (const KeyedTensor& entry : *tensors_) {
    const auto is_tied = [&](const KeyedTensor& seen) {
      return seen.tensor.id() == entry.tensor.id();
    };
    if (std::ranges::any_of(state, is_tied)) continue;
    state.push_back({prefix + entry.key, entry.tensor, entry.trainable});
  }
  for (const auto& layer : children_) layer->collect_state(prefix + layer->name() + ".", state);
}

State Layer::state() const {
  State state;
  collect_state("", state);
  return state;
}

State Layer::parameters() const {
  State trainable = state();
  std::erase_if(trainable, [](const KeyedTensor& entry) { return !entry.trainable; });
  return trainable;
}

void Layer::freeze(const Tensor& parameter) {
  for (KeyedTensor& entry : *tensors_) {
    if (entry.tensor.id() == parameter.id()) entry.trainable = false;
  }
  for (const auto& layer : children_) layer->freeze(parameter);
}

std::shared_ptr<Layer> Layer::deep_copy(const Tensors& shared) const {
  CopyMemo memo;
  for (const Tensor& tensor : shared) memo.tensors[tensor.id()] = tensor;
  return deep_copy(memo);
}

std::shared_ptr<Layer> Layer::deep_copy(CopyMemo& memo) const {
  static std::atomic<int64_t> tensors_copied = 0;
  std::shared_ptr<Layer>& copy = memo.layers[this];
  if (copy) return copy;
  copy = shallow_copy();
  copy->hooks_ = std::make_shared<HookTable>(*hooks_);
  copy->tensors_ = std::make_shared<State>(*tensors_);
  for (KeyedTensor& entry : *copy->tensors_) {
    Tensor& twin = memo.tensors[entry.tensor.id()];
    if (!twin.defined()) {
      twin = entry.tensor.clone();
      twin.set_name(fmt::format("{}_deepcopy_{}", entry.tensor.name(), tensors_copied++));
    }
    entry.tensor = twin;
  }
  for (auto& layer : copy->children_) layer = layer->deep_copy(memo);
  return copy;
}

void Layer::name_tensor(const KeyedTensor& entry) const {
  if (entry.tensor.name().empty()) entry.tensor.set_name(name_ + "." + entry.key);
  if (entry.trainable && !checkpoint::is_persistable(entry.tensor.name())) {
    throw InputError("the parameter {} would never be saved, because its name contains {}",
                     quote(entry.tensor.name()), checkpoint::kNonPersistable);
  }
}

Layer::TensorSlot Layer::add_tensor(const KeyedTensor& entry) {
  if (std::ranges::count(*tensors_, entry.key, &KeyedTensor::key) != 0) {
    throw InputError("{} already has a tensor {}", name_, quote(entry.key));
  }
  name_tensor(entry);
  member_count_.set(tensors_->size() + children_.size() + 1);
  tensors_->push_back(entry);
  return static_cast<TensorSlot>(tensors_->size() - 1);
}

void Layer::replace_tensor(const std::string& key, const Tensor& replacement) {
  const auto entry = std::ranges::find(*tensors_, key, &KeyedTensor::key);
  if (entry == tensors_->end() || entry->tensor.spec() != replacement.spec()) {
    throw InputError("{} has no tensor {} of {}", name_, quote(key), to_string(replacement.spec()));
  }
  name_tensor({key, replacement, entry->trainable});
  entry->tensor = replacement;
}

void Layer::rebind(const Tensors& moved) {
  for (KeyedTensor& entry : *tensors_) {
    const auto found = std::ranges::find(moved, entry.tensor.id(), &Tensor::id);
    if (found != moved.end()) entry.tensor = *found;
  }
  for (const auto& child : children_) child->rebind(moved);
}

Layer::TensorSlot Layer::add_parameter(const std::string& key, const Tensor& tensor) {
  return add_tensor({key, tensor, /*trainable=*/true});
}

Layer::TensorSlot Layer::add_random_parameter(const std::string& key, const Shape& shape,
                                              Device device, float range) {
  return add_parameter(key, uniform_random(shape, device, range, hash(key, random_.key)));
}

Layer::TensorSlot Layer::add_random_parameter(const std::string& key, const RowSplit& split,
                                              int64_t width, Device device, float range) {
  return add_parameter(key, uniform_random(split, width, device, range, hash(key, random_.key)));
}

Layer::TensorSlot Layer::add_normal_parameter(const std::string& key, const Shape& shape,
                                              Device device, float deviation) {
  return add_parameter(key, normal_random(shape, device, deviation, hash(key, random_.key)));
}

Layer::TensorSlot Layer::add_buffer(const std::string& key, const Tensor& tensor) {
  return add_tensor({key, tensor, /*trainable=*/false});
}

Layer::TensorSlot Layer::add_dropout_state(Device device) {
  dropout_state_ = add_buffer(fmt::format("dropout_state{}", checkpoint::kNonPersistable),
                              Tensor::from(DropoutWords::spec(device), random_.to_vector()));
  return dropout_state_;
}

Layer::ChildSlot Layer::add_child(std::shared_ptr<Layer> layer) {
  if (std::ranges::count(children_, layer->name(), &Layer::name) != 0) {
    throw InputError("{} already has a layer {}", name_, quote(layer->name()));
  }
  member_count_.set(tensors_->size() + children_.size() + 1);
  layer->set_training(is_training());
  children_.push_back(std::move(layer));
  set_random_words(random_);
  return static_cast<ChildSlot>(children_.size() - 1);
}

Tensor Layer::tensor(TensorSlot slot) const {
  if (slot == TensorSlot::kNone) return {};
  const auto index = static_cast<size_t>(slot);
  const KeyedTensor& entry = tensors_->at(index);
  if (compile::Tracker* tracker = compile::Tracker::current()) {
    tracker->track(tensors_.get(),
                   {entry.trainable ? Kind::kParameter : Kind::kBuffer, name_ + "." + entry.key,
                    [all = tensors_, index](auto& /*inputs*/) {
                      return index < all->size() ? describe_identity((*all)[index].tensor) : "gone";
                    }});
  }
  return entry.tensor;
}

bool Layer::is_trained(TensorSlot slot) const {
  if (slot == TensorSlot::kNone) return false;
  const auto index = static_cast<size_t>(slot);
  const KeyedTensor& entry = tensors_->at(index);
  if (compile::Tracker* tracker = compile::Tracker::current()) {
    tracker->track(
        tensors_.get(),
        {Kind::kAttribute, fmt::format("{}.{}.trained", name_, entry.key),
         [all = tensors_, index](auto& /*inputs*/) {
           return std::string(index < all->size() && (*all)[index].trainable ? "true" : "false");
         }});
  }
  return entry.trainable;
}

const Tensor& only_input(const Tensors& inputs) {
  if (inputs.size() != 1) throw InputError("takes one input, not {}", inputs.size());
  return inputs.front();
}

}  // namespace lockstep::nn
