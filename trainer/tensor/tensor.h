#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>
#include "base/dtype.h"
#include "base/error.h"
#include "trainer/tensor/bf16.h"
#include "trainer/tensor/extent.h"
#include "trainer/tensor/memory.h"

namespace lockstep {

/// Code asked for values, or for a varying row count, that a trace does not have.
class HiddenValueError : public InputError {
 public:
  using InputError::InputError;
};

/// While a thread traces, whatever it read would be frozen into the graph, and whatever it wrote
/// would not be replayed. So it may touch only the unnamed tensors that it has made since it began,
/// whose ids are at least `first_visible_id`, and only until an op uses them. 0 hides nothing.
void hide_values(uint64_t first_visible_id);
uint64_t first_visible_id();

/// Throws a HiddenValueError about `what` if this thread is tracing.
void refuse_while_tracing(std::string_view what);

using Shape = std::vector<int64_t>;

/// All of a tensor but its values. A tensor is a run of contiguous rows; a scalar is one row.
/// Memory is held for the capacity of `rows`. The rows past the count belong to no value: they hold
/// anything, and any kernel that is given the tensor may write them.
struct Spec {
  DType dtype = DType::kF32;
  Device device = Device::kCpu;
  Extent rows;
  /// The dimensions after the first.
  Shape row_shape;
  /// If there is a level, `rows` is the last level's items.
  OffsetLevels levels;

  /// With a fixed number of rows. An empty shape is a scalar, [1].
  static Spec dense(const Shape& shape, Device device, DType dtype = DType::kF32);
  static Spec ragged(OffsetLevels levels, Shape row_shape, Device device,
                     DType dtype = DType::kF32);

  /// The same rows, holding something else: by default floats, of the same type if these are.
  Spec with_rows_of(Shape new_row_shape) const {
    return with_rows_of(std::move(new_row_shape), is_float(dtype) ? dtype : DType::kF32);
  }
  Spec with_rows_of(Shape new_row_shape, DType new_dtype) const {
    return {new_dtype, device, rows, std::move(new_row_shape), levels};
  }
  Spec as(DType new_dtype) const { return with_rows_of(row_shape, new_dtype); }

  /// Elements in a row.
  int64_t width() const;
  size_t row_bytes() const { return width() * size_of(dtype); }
  size_t capacity_bytes() const { return rows.capacity() * row_bytes(); }

  /// Whether elements pair up one to one. Offsets do not matter.
  bool is_like(const Spec& other) const {
    return dtype == other.dtype && device == other.device && rows == other.rows &&
           row_shape == other.row_shape;
  }
  bool operator==(const Spec&) const = default;
};

using Specs = std::vector<Spec>;

/// Such as "F32[77, 64]", or "F32[?, 64] ragged" where the number of rows varies.
std::string to_string(const Spec& spec);

/// A handle to a value: copies share its identity and its memory. One without memory is a
/// *placeholder*, which stands for the value in a graph.
///
/// Activations never change once their op has run. Parameters and other state change in place,
/// through `upload` or through ops that declare what they overwrite.
class Tensor {
 public:
  /// Undefined: only `defined` may be called.
  Tensor() = default;

  static Tensor placeholder(Spec spec);
  static Tensor uninitialized(Spec spec);
  static Tensor zeros(Spec spec);
  /// `values` must fill the spec's rows exactly.
  template <class T>
  static Tensor from(Spec spec, const std::vector<T>& values) {
    Tensor tensor = uninitialized(std::move(spec));
    tensor.upload(values);
    return tensor;
  }
  static Tensor scalar(float value, Device device);

  bool defined() const { return identity_ != nullptr; }
  /// Unique in the process, and the same for all handles to one value.
  uint64_t id() const { return identity_->id; }
  /// Empty, except for parameters and buffers.
  const std::string& name() const { return identity_->name; }
  void set_name(std::string name) const { identity_->name = std::move(name); }

  const Spec& spec() const { return identity_->spec; }
  DType dtype() const { return spec().dtype; }
  Device device() const { return spec().device; }
  int64_t rows() const { return spec().rows.count(); }
  int64_t width() const { return spec().width(); }
  int64_t size() const { return rows() * width(); }
  Shape shape() const;

  bool is_placeholder() const { return memory_ == nullptr; }
  /// The same value, held in `memory`, or a placeholder for it if that is null.
  Tensor with_memory(Memory memory) const { return {identity_, std::move(memory)}; }
  const Memory& memory() const { return memory_ && identity_->home ? identity_->home : memory_; }
  /// From now on all handles to this value find it in `memory`, where the caller has copied it. An
  /// older handle still keeps the older memory alive.
  void move_to(Memory memory) const { identity_->home = std::move(memory); }
  /// A new value of this spec, which shares the memory from element `first` on.
  Tensor view(int64_t first, Spec spec) const;

  /// A weight may have a BF16 copy, which its owner keeps up to date, as do `upload` and `apply`.
  /// Products then read the copy, and `grad` gives the copy's gradient to the weight.
  void set_bf16_copy(const Tensor& copy) const;
  /// Null if there is none.
  const Tensor* bf16_copy() const { return identity_->bf16_copy.get(); }
  /// For such a copy the id of its weight, and otherwise `id`.
  uint64_t original_id() const { return identity_->original_id.value_or(id()); }

  /// A pointer into the device's memory. Throws for a placeholder or the wrong element type.
  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(checked_bytes(dtype_of<std::remove_const_t<T>>()));
  }
  /// Likewise, whatever the element type.
  std::byte* address() const { return checked_bytes(dtype()); }
  /// The rows that are in use, in the device's memory.
  std::span<std::byte> bytes() const;

  /// Here and in `upload`, floats are converted for a BF16 tensor.
  template <class T>
  std::vector<T> to_vector() const {
    if constexpr (std::is_same_v<T, float>) {
      if (dtype() == DType::kBf16) {
        const std::vector<Bf16> narrow = to_vector<Bf16>();
        return {narrow.begin(), narrow.end()};
      }
    }
    std::vector<T> values(size());
    copy_bytes_to_host(device(), values.data(), data<T>(), values.size() * sizeof(T));
    return values;
  }
  /// The value of a float scalar.
  float item() const;

  template <class T>
  void upload(const std::vector<T>& values) const {
    if constexpr (std::is_same_v<T, float>) {
      if (bf16_copy() != nullptr) bf16_copy()->upload(values);
      if (dtype() == DType::kBf16) {
        upload(std::vector<Bf16>(values.begin(), values.end()));
        return;
      }
    }
    check_size(values.size());
    copy_bytes(device(), data<T>(), values.data(), values.size() * sizeof(T));
  }

  /// Says that a traced op reads this value. It will do so later, so the trace must not change it.
  void mark_as_traced() const { identity_->is_traced = true; }

  /// A new, unnamed value with memory of its own.
  Tensor clone() const;

 private:
  struct Identity {
    uint64_t id;
    Spec spec;
    std::string name;
    bool is_traced = false;
    /// Set once the value has moved.
    Memory home;
    std::shared_ptr<const Tensor> bf16_copy;
    std::optional<uint64_t> original_id;
  };

  Tensor(std::shared_ptr<Identity> identity, Memory memory)
      : identity_(std::move(identity)), memory_(std::move(memory)) {}
  std::byte* checked_bytes(DType expected) const;
  void check_size(size_t count) const;

  std::shared_ptr<Identity> identity_;
  Memory memory_;
};

using Tensors = std::vector<Tensor>;

Specs specs_of(const Tensors& tensors);

/// Calls `body.operator()<T>()` with the element type of a float tensor.
template <class Body>
void with_float_type(const Tensor& tensor, const Body& body) {
  if (tensor.dtype() == DType::kBf16) {
    body.template operator()<Bf16>();
  } else {
    body.template operator()<float>();
  }
}

/// Such as "tensor 12, F32[77, 64]". It differs between any two tensors.
std::string describe_identity(const Tensor& tensor);

}  // namespace lockstep
