#include "trainer/model/inference_graph.h"

#include <algorithm>

#include "trainer/compile/passes.h"
#include "trainer/compile/saved_graph.h"
#include "trainer/compile/trace.h"
#include "trainer/model/mapped_tables.h"
#include "trainer/ops/registry.h"

namespace lockstep::job {
namespace {

constexpr const char* kGraphFile = "graph.pb";

compile::Trace trace_for_inference(nn::Layer& model, const Tensors& inputs) {
  model.set_training(false);
  return compile::trace([&](const Tensors& given) { return model(given); }, inputs);
}

}  // namespace

compile::Program trace_inference_graph(nn::Layer& model, const Tensors& inputs) {
  const compile::Trace traced = trace_for_inference(model, inputs);
  if (!traced.program) {
    throw InputError("the model cannot be saved as a graph, so nothing could predict with it: {}",
                     traced.why_not);
  }
  return compile::remove_dead_code(*traced.program);
}

void check_can_be_saved(nn::Layer& model, const Tensors& inputs) {
  const std::vector<std::string> known = op_names();
  for (const Node& node : trace_inference_graph(model, inputs).graph.nodes) {
    if (std::ranges::count(known, node.op.name()) != 0) continue;
    throw InputError("the op {} was not passed to register_op, so nothing could load the model",
                     node.op.name());
  }
}

checkpoint::Attachments save_inference_graph(nn::Layer& model, const Tensors& inputs) {
  const compile::Trace traced = trace_for_inference(model, inputs);
  if (!traced.program) return {};
  const nn::State state = model.state();
  const auto key_of = [&](const Tensor& tensor) {
    // What stands in for a sharded table has the name and the memory of this rank's rows.
    const auto entry = std::ranges::find_if(state, [&](const nn::KeyedTensor& own) {
      return own.tensor.id() == tensor.id() ||
             (own.tensor.name() == tensor.name() && own.tensor.memory() == tensor.memory());
    });
    if (entry == state.end())
      throw InputError("the model reads a tensor that none of its layers holds");
    return entry->key;
  };
  return {{kGraphFile, compile::save_graph(compile::remove_dead_code(*traced.program), key_of)}};
}

compile::Program load_inference_graph(const checkpoint::Reader& stored, Device device,
                                      size_t table_room) {
  const checkpoint::Attachments attachments = stored.attachments();
  if (!attachments.contains(kGraphFile))
    throw InputError("{} has no {}", stored.path(), kGraphFile);
  // A weight gets its own memory only once it is known not to stay in the file.
  const Memory provisional = allocate(device, 1);
  const auto declare = [&](const std::string& key, const Spec& spec) {
    Tensor weight = Tensor::placeholder(spec).with_memory(provisional);
    weight.set_name(key);
    return weight;
  };
  const checkpoint::TensorReader tensors(stored);
  compile::Program program = map_large_tables(
      compile::load_graph(attachments.at(kGraphFile), device, declare), tensors, table_room);
  for (const Tensor& weight : program.captured()) {
    if (weight.memory() != provisional) continue;
    const checkpoint::Buffer like{
        .key = weight.name(), .dtype = weight.dtype(), .shape = weight.shape()};
    tensors.check_has(like);
    tensors.verify(like.key);
    weight.move_to(allocate(device, like.size()));
    tensors.for_each_chunk(like, [&](Range rows, std::string_view bytes) {
      copy_bytes(device, weight.address() + rows.begin * like.row_bytes(), bytes.data(),
                 bytes.size());
    });
  }
  return program;
}

}  // namespace lockstep::job
