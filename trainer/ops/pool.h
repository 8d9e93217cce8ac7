#pragma once

#include <array>
#include "trainer/graph/op.h"
#include "trainer/kernels/math.h"

namespace lockstep {

enum class PoolType { kAverage, kSum, kSqrt, kMax, kFirst, kLast };

constexpr std::array<std::string_view, 6> names_of(PoolType /*unused*/) {
  return {"AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST"};
}

/// x -> (out, max_index): one row for each sequence of the innermost level, which it removes.
///
/// An empty sequence gives `pad_value` and passes no gradient. `max_index` exists for MAX unless
/// `is_test` is set. It holds the row of x that won, or -1 for an empty sequence. The earliest of
/// tied rows wins, and a NaN beats every number.
struct SequencePool {
  bool is_test = false;
  PoolType pooltype = PoolType::kAverage;
  float pad_value = 0;

  static constexpr OpInfo info{.name = "sequence_pool", .intermediates = {1}};
  static constexpr auto attributes =
      std::tuple{AttributeField{"is_test", &SequencePool::is_test},
                 AttributeField{"pooltype", &SequencePool::pooltype},
                 AttributeField{"pad_value", &SequencePool::pad_value}};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (out's gradient, x, max_index for MAX) -> x's gradient
///
/// Any tensor with the rows and offsets of x may stand in for it, here and in SharedPoolGrad.
struct SequencePoolGrad {
  PoolType pooltype = PoolType::kAverage;

  static constexpr OpInfo info{.name = "sequence_pool_grad", .spec_only_inputs = {1}};
  static constexpr auto attributes =
      std::tuple{AttributeField{"pooltype", &SequencePoolGrad::pooltype}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// Whether all rows of a sequence get one gradient.
constexpr bool adds_rows(PoolType type) {
  return type == PoolType::kSum || type == PoolType::kAverage || type == PoolType::kSqrt;
}

/// (out's gradient, x) -> (the gradient that each sequence's rows share, the sequence of each row)
///
/// SequencePoolGrad's result in the form of Gradient::sources, for a pooling that adds rows.
struct SharedPoolGrad {
  PoolType pooltype = PoolType::kAverage;

  static constexpr OpInfo info{
      .name = "shared_pool_grad", .spec_only_inputs = {1}, .reusable_inputs = {0}};
  static constexpr auto attributes =
      std::tuple{AttributeField{"pooltype", &SharedPoolGrad::pooltype}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// `pooltype` is SUM, AVERAGE, SQRT, MAX, FIRST or LAST.
Tensor sequence_pool(const Tensor& x, bool is_test = false, std::string_view pooltype = "AVERAGE",
                     float pad_value = 0);

// What both devices know of a pooling, and its plain loops over a range of columns. Faster sums are
// in row_sums.h for the CPU, and pool_gpu.h for the GPU.

LOCKSTEP_HOST_DEVICE inline float pool_divisor(PoolType type, int32_t length) {
  if (type == PoolType::kAverage) return static_cast<float>(length);
  return type == PoolType::kSqrt ? sqrtf(static_cast<float>(length)) : 1.0F;
}

struct PoolForward {
  /// `rows` has the offsets, and `outputs` are out and, if it exists, max_index.
  PoolForward(const SequencePool& op, const Tensor& rows, const Tensors& outputs)
      : type(op.pooltype),
        pad_value(op.pad_value),
        starts(rows.spec().levels.back().for_kernel().starts),
        width(outputs[0].width()),
        out(outputs[0].data<float>()),
        max_index(outputs.size() > 1 ? outputs[1].data<int32_t>() : nullptr) {}

  /// `row_at(r)` points at row r of the input.
  template <class RowAt>
  LOCKSTEP_HOST_DEVICE void pool(const RowAt& row_at, int64_t sequence, int64_t from,
                                 int64_t to) const {
    const int32_t begin = starts[sequence];
    const int32_t end = starts[sequence + 1];
    float* result = out + sequence * width;
    int32_t* winner = max_index != nullptr ? max_index + sequence * width : nullptr;
    if (winner != nullptr) {
      for (int64_t j = from; j < to; ++j) winner[j] = begin < end ? begin : -1;
    }
    if (begin == end) {
      for (int64_t j = from; j < to; ++j) result[j] = pad_value;
      return;
    }
    const float* first = row_at(type == PoolType::kLast ? end - 1 : begin);
    for (int64_t j = from; j < to; ++j) result[j] = first[j];
    if (type == PoolType::kFirst || type == PoolType::kLast) return;

    for (int32_t r = begin + 1; r < end; ++r) {
      const float* row = row_at(r);
      if (type != PoolType::kMax) {
        for (int64_t j = from; j < to; ++j) result[j] += row[j];
        continue;
      }
      if (winner != nullptr) {
        for (int64_t j = from; j < to; ++j)
          winner[j] = math::beats(row[j], result[j]) ? r : winner[j];
      }
      for (int64_t j = from; j < to; ++j) {
        result[j] = math::beats(row[j], result[j]) ? row[j] : result[j];
      }
    }
    const float divisor = pool_divisor(type, end - begin);
    for (int64_t j = from; j < to; ++j) result[j] /= divisor;
  }

  PoolType type;
  float pad_value;
  const int32_t* starts;
  int64_t width;
  float* out;
  int32_t* max_index;
};

struct PoolBackward {
  /// `inputs` are those of SequencePoolGrad.
  PoolBackward(PoolType pooltype, const Tensors& inputs)
      : type(pooltype),
        offsets(inputs[1].spec().levels.back().for_kernel()),
        width(inputs[0].width()),
        grad(inputs[0].data<float>()),
        max_index(inputs.size() > 2 ? inputs[2].data<int32_t>() : nullptr) {}

  /// Calls `emit(column, gradient)` for row `r` of the input, which lies in `sequence`.
  template <class Emit>
  LOCKSTEP_HOST_DEVICE void spread(int64_t sequence, int64_t r, int64_t from, int64_t to,
                                   const Emit& emit) const {
    const int32_t begin = offsets.starts[sequence];
    const int32_t end = offsets.starts[sequence + 1];
    const float* pooled = grad + sequence * width;
    if (type == PoolType::kMax) {
      const int32_t* winner = max_index + sequence * width;
      const auto row = static_cast<int32_t>(r);
      for (int64_t j = from; j < to; ++j) {
        const float value = pooled[j];
        emit(j, winner[j] == row ? value : 0.0F);
      }
    } else if ((type == PoolType::kFirst && r != begin) ||
               (type == PoolType::kLast && r != end - 1)) {
      for (int64_t j = from; j < to; ++j) emit(j, 0.0F);
    } else {
      const float share = 1.0F / pool_divisor(type, end - begin);
      for (int64_t j = from; j < to; ++j) emit(j, pooled[j] * share);
    }
  }

  /// For a pooling that adds rows: writes some columns of a sequence's row of SharedPoolGrad.
  LOCKSTEP_HOST_DEVICE void share(int64_t sequence, int64_t from, int64_t to, float* shares) const {
    const int32_t length = offsets.starts[sequence + 1] - offsets.starts[sequence];
    const float scale = 1.0F / pool_divisor(type, length > 0 ? length : 1);
    LOCKSTEP_INDEPENDENT_ITERATIONS
    for (int64_t i = sequence * width + from; i < sequence * width + to; ++i)
      shares[i] = grad[i] * scale;
  }

  PoolType type;
  OffsetsView offsets;
  int64_t width;
  const float* grad;
  const int32_t* max_index;
};

/// The rows of a plain matrix, for PoolForward.
struct ContiguousRows {
  const float* data;
  int64_t width;

  LOCKSTEP_HOST_DEVICE const float* operator()(int64_t row) const { return data + row * width; }
};

}  // namespace lockstep
