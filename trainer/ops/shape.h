#pragma once

#include "trainer/graph/op.h"

// Ops between a tensor and a single row or column of it.

namespace lockstep {

/// (x, bias) -> x with the bias added to each row
struct AddBias {
  static constexpr OpInfo info{.name = "add_bias", .reusable_inputs = {0}, .bf16_inputs = {0, 1}};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// x -> the sum of its rows in F32, which is a scalar if each row is one number
struct SumRows {
  static constexpr OpInfo info{.name = "sum_rows", .bf16_inputs = {0}};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (row, like) -> the row, once for each row of `like`
struct RepeatRow {
  static constexpr OpInfo info{.name = "repeat_row", .spec_only_inputs = {1}, .bf16_inputs = {1}};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// x -> the sum of each row's values, as one number for each row
struct SumColumns {
  static constexpr OpInfo info{.name = "sum_columns", .keeps_f32 = true};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (one number for each row, like) -> that number in each column of `like`. It serves as
/// SumColumns' backward.
struct RepeatColumn {
  static constexpr OpInfo info{.name = "repeat_column", .spec_only_inputs = {1}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

Tensor add_bias(const Tensor& x, const Tensor& bias);
Tensor sum_rows(const Tensor& x);
Tensor repeat_row(const Tensor& row, const Tensor& like);
Tensor sum_columns(const Tensor& x);

// Ops that join matrices side by side, and take them apart.

/// (x 1, ..., x n) -> each row of all, one after another
struct Concat {
  static constexpr OpInfo info{.name = "concat", .bf16_inputs = Positions::all()};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// x -> `count` of its columns, from `first` on. It serves as Concat's backward.
struct SliceColumns {
  int64_t first = 0;
  int64_t count = 0;

  static constexpr OpInfo info{.name = "slice_columns", .bf16_inputs = {0}};
  static constexpr auto attributes = std::tuple{AttributeField{"first", &SliceColumns::first},
                                                AttributeField{"count", &SliceColumns::count}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

Tensor concat(const Tensors& parts);

/// x -> one row for each sequence of the innermost level, which it removes. The row holds the
/// sequence's first `length` rows side by side, and zeros where it has fewer.
struct Flatten {
  int64_t length = 1;

  static constexpr OpInfo info{.name = "flatten"};
  static constexpr auto attributes = std::tuple{AttributeField{"length", &Flatten::length}};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (out's gradient, x) -> x's gradient
struct FlattenGrad {
  int64_t length = 1;

  static constexpr OpInfo info{.name = "flatten_grad", .spec_only_inputs = {1}};
  static constexpr auto attributes = std::tuple{AttributeField{"length", &FlattenGrad::length}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

Tensor flatten(const Tensor& x, int64_t length);

/// The copies of both ops. The CPU has a faster backward of its own. A call covers some columns of
/// one row of the result.
class FlattenCopy {
 public:
  FlattenCopy(int64_t length, const Spec& ragged, const KernelArgs& k)
      : offsets_(ragged.levels.back().for_kernel()),
        width_(ragged.width()),
        flat_width_(length * width_),
        in_(k.in[0].data<float>()),
        out_(k.out[0].data<float>()) {}

  LOCKSTEP_HOST_DEVICE void forward(int64_t sequence, int64_t from, int64_t to) const {
    const int64_t first = offsets_.starts[sequence] * width_;
    copy(first, offsets_.starts[sequence + 1] * width_ - first, sequence * flat_width_, from, to);
  }

  LOCKSTEP_HOST_DEVICE void backward(int64_t row, int64_t from, int64_t to) const {
    const int64_t sequence = offsets_.sequence_of(row);
    const int64_t column = (row - offsets_.starts[sequence]) * width_;
    copy(sequence * flat_width_ + column, flat_width_ - column, row * width_, from, to);
  }

 private:
  LOCKSTEP_HOST_DEVICE void copy(int64_t source, int64_t available, int64_t target, int64_t from,
                                 int64_t to) const {
    int64_t j = from;
    for (; j < to && j < available; ++j) out_[target + j] = in_[source + j];
    for (; j < to; ++j) out_[target + j] = 0;
  }

  OffsetsView offsets_;
  int64_t width_;
  int64_t flat_width_;
  const float* in_;
  float* out_;
};

}  // namespace lockstep
