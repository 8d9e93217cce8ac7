#include "trainer/tensor/spec.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {

Spec Spec::dense(const Shape& shape, Device device, DType dtype) {
  if (shape.empty()) return {dtype, device, 1};
  if (std::ranges::min(shape) < 0) throw InputError("{} is not a shape", format_shape(shape));
  return {dtype, device, shape.front(), {shape.begin() + 1, shape.end()}};
}

Spec Spec::ragged(Lod lod, Shape row_shape, Device device, DType dtype) {
  if (lod.empty()) throw InputError("a ragged tensor needs offsets");
  Extent rows = lod.back().items();
  return {dtype, device, std::move(rows), std::move(row_shape), std::move(lod)};
}

int64_t Spec::width() const {
  return std::accumulate(row_shape.begin(), row_shape.end(), int64_t{1}, std::multiplies());
}

std::string to_string(const Spec& spec) {
  std::string shape = spec.rows.is_varying() ? "?" : std::to_string(spec.rows.capacity());
  for (const int64_t dimension : spec.row_shape) shape += fmt::format(", {}", dimension);
  const char* levels = spec.lod.size() == 2 ? " twice ragged" : " ragged";
  return fmt::format("{}[{}]{}", to_string(spec.dtype), shape, spec.lod.empty() ? "" : levels);
}

}  // namespace lockstep
