#include "trainer/tensor/tensor.h"
#include <algorithm>
#include <atomic>
#include <numeric>
#include "base/error.h"
#include "base/text.h"

namespace lockstep {
namespace {

thread_local uint64_t thread_first_visible_id = 0;

}  // namespace

void hide_values(uint64_t first_visible_id) { thread_first_visible_id = first_visible_id; }

uint64_t first_visible_id() { return thread_first_visible_id; }

void refuse_while_tracing(std::string_view what) {
  if (first_visible_id() != 0) throw HiddenValueError("{} cannot be used while tracing", what);
}

Spec Spec::dense(const Shape& shape, Device device, DType dtype) {
  if (shape.empty()) return {dtype, device, 1};
  if (std::ranges::min(shape) < 0) throw InputError("{} is not a shape", format_shape(shape));
  return {dtype, device, shape.front(), {shape.begin() + 1, shape.end()}};
}

Spec Spec::ragged(OffsetLevels levels, Shape row_shape, Device device, DType dtype) {
  if (levels.empty()) throw InputError("a ragged tensor needs offsets");
  Extent rows = levels.back().items();
  return {dtype, device, std::move(rows), std::move(row_shape), std::move(levels)};
}

int64_t Spec::width() const {
  return std::accumulate(row_shape.begin(), row_shape.end(), int64_t{1}, std::multiplies());
}

std::string to_string(const Spec& spec) {
  std::string shape = spec.rows.is_varying() ? "?" : std::to_string(spec.rows.capacity());
  for (const int64_t dimension : spec.row_shape) shape += fmt::format(", {}", dimension);
  const char* levels = spec.levels.size() == 2 ? " twice ragged" : " ragged";
  return fmt::format("{}[{}]{}", to_string(spec.dtype), shape, spec.levels.empty() ? "" : levels);
}

Tensor Tensor::placeholder(Spec spec) {
  static std::atomic<uint64_t> next_id = 1;
  return {std::make_shared<Identity>(Identity{next_id++, std::move(spec)}), nullptr};
}

Tensor Tensor::uninitialized(Spec spec) {
  Memory memory = allocate(spec.device, spec.capacity_bytes());
  return placeholder(std::move(spec)).with_memory(std::move(memory));
}

Tensor Tensor::zeros(Spec spec) {
  Tensor tensor = uninitialized(std::move(spec));
  zero_bytes(tensor.device(), tensor.memory_.get(), tensor.spec().capacity_bytes());
  return tensor;
}

Tensor Tensor::scalar(float value, Device device) {
  return from(Spec::dense({}, device), std::vector{value});
}

Tensor Tensor::view(int64_t first, Spec spec) const {
  const size_t offset = first * size_of(dtype());
  if (offset + spec.capacity_bytes() > this->spec().capacity_bytes()) {
    throw InputError("{} has no room for {} at {}", to_string(this->spec()), to_string(spec),
                     first);
  }
  return placeholder(std::move(spec)).with_memory(Memory(memory(), memory().get() + offset));
}

void Tensor::set_bf16_copy(const Tensor& copy) const {
  copy.identity_->original_id = id();
  identity_->bf16_copy = std::make_shared<Tensor>(copy);
}

Shape Tensor::shape() const {
  Shape shape = spec().row_shape;
  shape.insert(shape.begin(), rows());
  return shape;
}

std::span<std::byte> Tensor::bytes() const {
  return {checked_bytes(dtype()), rows() * spec().row_bytes()};
}

float Tensor::item() const {
  check_size(1);
  return to_vector<float>().front();
}

Tensor Tensor::clone() const {
  Tensor copy = uninitialized(spec());
  const std::span<std::byte> content = bytes();
  copy_bytes(device(), copy.memory_.get(), content.data(), content.size());
  return copy;
}

std::byte* Tensor::checked_bytes(DType expected) const {
  if (first_visible_id() != 0 &&
      (is_placeholder() || id() < first_visible_id() || !name().empty() || identity_->is_traced)) {
    refuse_while_tracing("the values of " + (name().empty() ? to_string(spec()) : name()));
  }
  if (is_placeholder()) {
    throw HiddenValueError("cannot read {}: it is a placeholder, with no values",
                           to_string(spec()));
  }
  if (dtype() != expected) {
    throw InputError("cannot use {} as {}", to_string(spec()), to_string(expected));
  }
  return memory().get();
}

void Tensor::check_size(size_t count) const {
  if (std::cmp_equal(count, size())) return;
  throw InputError("{} has {} elements, not {}", to_string(spec()), size(), count);
}

std::string describe_identity(const Tensor& tensor) {
  return fmt::format("tensor {}, {}", tensor.id(), to_string(tensor.spec()));
}

Specs specs_of(const Tensors& tensors) {
  Specs specs;
  specs.reserve(tensors.size());
  for (const Tensor& tensor : tensors) specs.push_back(tensor.spec());
  return specs;
}

}  // namespace lockstep
