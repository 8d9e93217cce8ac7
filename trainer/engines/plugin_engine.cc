#include <algorithm>
#include <deque>

#include "base/process.h"
#include "trainer/compile/guards.h"
#include "trainer/engines/engines.h"
#include "trainer/engines/plugin_api.h"

namespace lockstep::engines {
namespace {

/// A node as a plug-in sees it, and the memory behind that.
class NodeView {
 public:
  NodeView(const Node& node, const compile::Program& group) : op_(node.op.name()) {
    for (const auto& [name, value] : node.op.attributes()) {
      attributes_.push_back(
          {text_.emplace_back(name).c_str(), text_.emplace_back(to_string(value)).c_str()});
    }
    for (const Tensor& input : node.inputs) inputs_.push_back(compile::slot_of(group, input));
    for (const Tensor& output : node.outputs) outputs_.push_back(compile::slot_of(group, output));
  }

  LockstepNode get() const {
    return {op_.c_str(),    attributes_.data(), attributes_.size(), inputs_.data(),
            inputs_.size(), outputs_.data(),    outputs_.size()};
  }

 private:
  std::string op_;
  std::deque<std::string> text_;
  std::vector<LockstepAttribute> attributes_;
  std::vector<size_t> inputs_;
  std::vector<size_t> outputs_;
};

enum class Time { kBuild, kRun };

LockstepBuffer buffer_of(const Tensor& tensor, Time time) {
  const auto count = [&](const Extent& extent) -> std::pair<int64_t, const int32_t*> {
    if (time == Time::kBuild) return {extent.is_varying() ? -1 : extent.capacity(), nullptr};
    if (tensor.device() == Device::kCpu) return {extent.count(), nullptr};
    return {extent.capacity(), extent.for_kernel().live};
  };
  // The names are string literals, and so end in a null.
  LockstepBuffer buffer = {time == Time::kRun ? tensor.memory().get() : nullptr,
                           to_string(tensor.dtype()).data(), tensor.width()};
  std::tie(buffer.rows, buffer.device_rows) = count(tensor.spec().rows);
  for (const Offsets& offsets : tensor.spec().levels) {
    LockstepOffsets& level = buffer.levels[buffer.level_count++];
    level.starts = time == Time::kRun ? offsets.for_kernel().starts : nullptr;
    std::tie(level.sequences, level.device_sequences) = count(offsets.sequences());
  }
  return buffer;
}

std::vector<LockstepBuffer> describe_slots(const compile::Program& group) {
  std::vector<LockstepBuffer> buffers;
  for (const Tensor& value : group.inputs) buffers.push_back(buffer_of(value, Time::kBuild));
  for (const Tensor& value : group.outputs) buffers.push_back(buffer_of(value, Time::kBuild));
  return buffers;
}

bool decides_row_count(const Node& node) {
  const compile::InputLayout given(specs_of(node.inputs));
  return std::ranges::any_of(node.outputs, [&](const Tensor& output) {
    return output.spec().rows.is_varying() &&
           given.index_of(output.spec().rows) == given.extents().size();
  });
}

class PluginEngine final : public compile::Engine {
 public:
  explicit PluginEngine(const LockstepEngine& api) : api_(api) {}

  std::string name() const override { return api_.name; }
  Device device() const override {
    return api_.device == LOCKSTEP_DEVICE_CUDA ? Device::kCuda : Device::kCpu;
  }

  bool takes(const Node& node, const compile::Dataflow& /*flow*/) const override {
    // The interface knows no BF16.
    if (std::ranges::count(node.inputs, DType::kBf16, &Tensor::dtype) > 0 ||
        std::ranges::count(node.outputs, DType::kBf16, &Tensor::dtype) > 0) {
      return false;
    }
    const compile::Program alone{.inputs = node.inputs, .outputs = node.outputs};
    const NodeView view(node, alone);
    const LockstepNode described = view.get();
    return !decides_row_count(node) && api_.takes(&described, describe_slots(alone).data()) != 0;
  }

  compile::GroupKernel build(compile::Program& group) override {
    std::deque<NodeView> views;
    std::vector<LockstepNode> nodes;
    for (const Node& node : group.graph.nodes) {
      for (const Tensor& output : node.outputs) compile::keep_in_memory(group, output);
      nodes.push_back(views.emplace_back(node, group).get());
    }
    void* built = nullptr;
    if (const char* failure =
            api_.build(nodes.data(), nodes.size(), describe_slots(group).data(), &built))
      throw RuntimeError("{}", failure);

    return [api = api_, kernel = std::shared_ptr<void>(built, api_.destroy),
            buffers = describe_slots(group)](const KernelArgs& k) mutable {
      for (size_t i = 0; i < buffers.size(); ++i)
        buffers[i] = buffer_of(compile::slot(k, i), Time::kRun);
      if (const char* failure = api.run(kernel.get(), buffers.data(), k.stream.native())) {
        throw RuntimeError("engine {} failed: {}", api.name, failure);
      }
    };
  }

 private:
  LockstepEngine api_;
};

bool is_engine_name(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_';
  });
}

}  // namespace

std::shared_ptr<compile::Engine> load_engine_plugin(const std::string& path) {
  // Without a slash, the loader would search the system's folders and not the current one.
  const SharedLibrary library(path.find('/') == std::string::npos ? "./" + path : path,
                              "check --engine_plugin");
  const LockstepEngine* api = library.find<decltype(lockstep_engine)>("lockstep_engine")();
  if (api == nullptr || api->version != LOCKSTEP_ENGINE_VERSION) {
    throw InputError("{} has version {} of the engine interface, and this release needs {}", path,
                     api != nullptr ? api->version : 0, int{LOCKSTEP_ENGINE_VERSION});
  }
  if (api->name == nullptr || !is_engine_name(api->name)) {
    throw InputError("{}: an engine's name must be letters, digits and underscores", path);
  }
  if (api->takes == nullptr || api->build == nullptr || api->run == nullptr ||
      api->destroy == nullptr) {
    throw InputError("{}: an engine must have all of takes, build, run and destroy", path);
  }
  return std::make_shared<PluginEngine>(*api);
}

}  // namespace lockstep::engines
