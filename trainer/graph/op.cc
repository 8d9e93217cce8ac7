#include "trainer/graph/op.h"

#include <algorithm>

#include "base/text.h"

namespace lockstep {

Specs Op::infer(const Specs& inputs) const {
  try {
    require(!inputs.empty(), "an op needs an input, which decides its device");
    require(std::ranges::count(inputs, inputs[0].device, &Spec::device) == std::ssize(inputs),
            "the inputs are on different devices");
    return erased_->infer(inputs);
  } catch (const InputError& error) {
    std::vector<std::string> described;
    for (const Spec& input : inputs) described.push_back(to_string(input));
    throw InputError("{}({}): {}", name(), join(described), error.what());
  }
}

void Op::run(Stream& stream, const Tensors& inputs, const Tensors& outputs) const {
  stream.recycle_scratch();
  erased_->run({stream, inputs, outputs});
}

std::string to_string(const Op& op) {
  std::vector<std::string> items;
  for (const auto& [name, value] : op.attributes()) items.push_back(name + "=" + to_string(value));
  return items.empty() ? std::string(op.name()) : fmt::format("{}{{{}}}", op.name(), join(items));
}

void require(bool condition, std::string_view otherwise) {
  if (!condition) throw InputError("{}", otherwise);
}

void require_inputs(const Specs& inputs, const std::vector<DType>& dtypes) {
  if (std::ranges::equal(inputs, dtypes, {}, &Spec::dtype)) return;
  std::vector<std::string> names;
  names.reserve(dtypes.size());
  for (const DType dtype : dtypes) names.emplace_back(to_string(dtype));
  throw InputError("needs inputs of type {}", join(names));
}

}  // namespace lockstep
