#include "trainer/compile/saved_graph.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "checkpoint/persistability.h"
#include "config/reflection.h"
#include "trainer/compile/guards.h"
#include "trainer/compile/saved_graph.pb.h"
#include "trainer/ops/registry.h"

namespace lockstep::compile {
namespace {

/// Far above any real size, and so far below overflow that ops may add sizes or scale them by a
/// count of gates or bytes without checking.
constexpr int64_t kLargestSavedSize = int64_t{1} << 40;
/// Of the state that starts as zeros, for which no stored bytes vouch.
constexpr size_t kMostUnstoredBytes = size_t{64} << 20;

/// An empty dimension excuses none of the others.
bool has_sane_size(const Spec& spec) {
  Shape whole = spec.row_shape;
  whole.push_back(spec.rows.capacity());
  int64_t room = kLargestSavedSize;
  for (const int64_t dimension : whole) {
    if (dimension < 0 || dimension > room) return false;
    room /= std::max<int64_t>(dimension, 1);
  }
  return true;
}

void save_type(const Spec& spec, const InputLayout& layout, SavedGraph::Type& type) {
  type.set_dtype(std::string(to_string(spec.dtype)));
  if (spec.rows.is_varying()) {
    type.set_varying_rows(layout.index_of(spec.rows));
  } else {
    type.set_fixed_rows(spec.rows.capacity());
  }
  type.mutable_row_shape()->Add(spec.row_shape.begin(), spec.row_shape.end());
  for (const Offsets& level : spec.levels) type.add_level(layout.index_of(level));
}

void save_attribute(const Attribute& attribute, SavedGraph::Attribute& saved) {
  saved.set_name(attribute.name);
  if (const auto* flag = std::get_if<bool>(&attribute.value)) saved.set_flag(*flag);
  if (const auto* integer = std::get_if<int64_t>(&attribute.value)) saved.set_integer(*integer);
  if (const auto* number = std::get_if<double>(&attribute.value)) saved.set_number(*number);
  if (const auto* text = std::get_if<std::string>(&attribute.value)) saved.set_text(*text);
}

Attribute load_attribute(const SavedGraph::Attribute& saved) {
  if (saved.has_flag()) return {saved.name(), saved.flag()};
  require(-kLargestSavedSize <= saved.integer() && saved.integer() <= kLargestSavedSize,
          quote(saved.name()) + " is out of range");
  if (saved.has_integer()) return {saved.name(), saved.integer()};
  if (saved.has_number()) return {saved.name(), saved.number()};
  return {saved.name(), saved.text()};
}

class SpecLoader {
 public:
  SpecLoader(const SavedGraph& saved, Device device) : device_(device) {
    for (const SavedGraph::Level& level : saved.level()) {
      levels_.emplace_back(extent(level.sequences()), extent(level.items()), device);
    }
  }

  Spec load(const SavedGraph::Type& type) {
    const std::optional<DType> dtype = parse_dtype(type.dtype());
    Spec spec{dtype.value_or(DType()),
              device_,
              type.has_varying_rows() ? extent(type.varying_rows()) : Extent(type.fixed_rows()),
              {type.row_shape().begin(), type.row_shape().end()}};
    require(dtype && has_sane_size(spec), "a type is malformed");
    for (const uint32_t index : type.level()) {
      require(index < levels_.size() &&
                  (spec.levels.empty() || spec.levels.back().items() == levels_[index].sequences()),
              "offsets are malformed");
      spec.levels.push_back(levels_[index]);
    }
    require(spec.levels.empty() || spec.levels.back().items() == spec.rows,
            "offsets do not fit their rows");
    return spec;
  }

 private:
  Extent extent(uint32_t number) {
    return extents_.try_emplace(number, Extent::up_to(ladder_capacity(0), device_)).first->second;
  }

  Device device_;
  std::map<uint32_t, Extent> extents_;
  std::vector<Offsets> levels_;
};

}  // namespace

std::string save_graph(const Program& program,
                       const std::function<std::string(const Tensor&)>& key_of) {
  SavedGraph saved;
  std::unordered_map<uint64_t, uint32_t> numbers;
  const auto number = [&](const Tensors& values) {
    for (const Tensor& value : values) numbers.emplace(value.id(), numbers.size());
  };
  const InputLayout layout(specs_of(program.inputs));
  for (const Offsets& level : layout.levels()) {
    SavedGraph::Level& entry = *saved.add_level();
    entry.set_sequences(layout.index_of(level.sequences()));
    entry.set_items(layout.index_of(level.items()));
  }
  number(program.inputs);
  for (const Tensor& input : program.inputs) save_type(input.spec(), layout, *saved.add_input());

  number(program.captured());
  for (const Tensor& tensor : program.captured()) {
    require(!tensor.spec().rows.is_varying(), "a saved graph cannot hold a tensor whose rows vary");
    SavedGraph::Tensor& entry = *saved.add_tensor();
    save_type(tensor.spec(), layout, *entry.mutable_type());
    if (program.constants.contains(tensor.id())) {
      std::string& bytes = *entry.mutable_constant();
      bytes.resize(tensor.bytes().size());
      copy_bytes_to_host(tensor.device(), bytes.data(), tensor.bytes().data(), bytes.size());
    } else if (checkpoint::is_persistable(tensor.name())) {
      entry.set_key(key_of(tensor));
    }
  }

  for (const Node& node : program.graph.nodes) {
    SavedGraph::Node& entry = *saved.add_node();
    entry.set_op(std::string(node.op.name()));
    for (const Attribute& attribute : node.op.attributes())
      save_attribute(attribute, *entry.add_attribute());
    for (const Tensor& input : node.inputs) entry.add_input(numbers.at(input.id()));
    number(node.outputs);
  }
  for (const Tensor& output : program.outputs) saved.add_output(numbers.at(output.id()));
  return config::serialize(saved, "the saved graph", "make its large constants parameters");
}

Program load_graph(std::string_view bytes, Device device,
                   const std::function<Tensor(const std::string& key, const Spec&)>& fetch) {
  SavedGraph saved;
  require(saved.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())),
          "this is not a saved graph");
  SpecLoader specs(saved, device);
  Program program;
  for (const auto& type : saved.input())
    program.inputs.push_back(Tensor::placeholder(specs.load(type)));

  Tensors values = program.inputs;
  size_t unstored_bytes = 0;
  for (const SavedGraph::Tensor& entry : saved.tensor()) {
    const Spec spec = specs.load(entry.type());
    require(!spec.rows.is_varying(), "a tensor's rows vary");
    require(!entry.has_constant() || entry.constant().size() == spec.capacity_bytes(),
            "a constant does not fit its type");
    if (!entry.has_key() && !entry.has_constant()) unstored_bytes += spec.capacity_bytes();
    require(unstored_bytes <= kMostUnstoredBytes, "the state that is not stored is too large");
    const Tensor& tensor =
        values.emplace_back(entry.has_key() ? fetch(entry.key(), spec) : Tensor::zeros(spec));
    require(tensor.spec() == spec,
            quote(entry.key()) + " does not have the type that the graph needs");
    if (entry.has_constant()) {
      copy_bytes(device, tensor.bytes().data(), entry.constant().data(), entry.constant().size());
      program.constants.insert(tensor.id());
    } else if (!entry.has_key()) {
      tensor.set_name(std::string(checkpoint::kNonPersistable));
    }
  }

  const auto look_up = [&](const auto& numbers) {
    Tensors found;
    for (const uint32_t number : numbers) {
      require(number < values.size(), "a value is used before it is defined");
      found.push_back(values[number]);
    }
    return found;
  };
  for (const SavedGraph::Node& entry : saved.node()) {
    Attributes attributes;
    for (const auto& attribute : entry.attribute()) attributes.push_back(load_attribute(attribute));
    Node node{make_op(entry.op(), attributes), look_up(entry.input())};
    node.outputs = infer_outputs(node.op, node.inputs);
    require(std::ranges::all_of(specs_of(node.outputs), has_sane_size),
            "a result of " + entry.op() + " is too large");
    values.insert(values.end(), node.outputs.begin(), node.outputs.end());
    program.graph.nodes.push_back(std::move(node));
  }
  program.outputs = look_up(saved.output());
  return program;
}

}  // namespace lockstep::compile
