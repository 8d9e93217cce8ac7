#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "trainer/tensor/offsets.h"

namespace lockstep {

using Shape = std::vector<int64_t>;

/// All of a tensor but its values. A tensor is a run of contiguous rows; a scalar is one row.
struct Spec {
  DType dtype = DType::kF32;
  Device device = Device::kCpu;
  Extent rows;
  /// The dimensions after the first.
  Shape row_shape;
  /// If there is a level, `rows` is the last level's items.
  Lod lod;

  /// With a fixed number of rows. An empty shape is a scalar, [1].
  static Spec dense(const Shape& shape, Device device, DType dtype = DType::kF32);
  static Spec ragged(Lod lod, Shape row_shape, Device device, DType dtype = DType::kF32);

  /// The same rows, holding something else.
  Spec with_rows_of(Shape new_row_shape, DType new_dtype = DType::kF32) const {
    return {new_dtype, device, rows, std::move(new_row_shape), lod};
  }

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

}  // namespace lockstep
