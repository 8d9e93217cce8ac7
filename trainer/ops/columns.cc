#include "trainer/ops/columns.h"

#include "trainer/graph/apply.h"
#include "trainer/tensor/parallel.h"

namespace lockstep {
namespace {

void copy_columns(const Tensor& from, int64_t from_column, const Tensor& to, int64_t to_column,
                  int64_t count) {
  const float* source = from.data<float>() + from_column;
  float* target = to.data<float>() + to_column;
  const int64_t source_width = from.width();
  const int64_t target_width = to.width();
  cpu::for_each(to.rows(), count, [=](int64_t row) {
    std::copy_n(source + row * source_width, count, target + row * target_width);
  });
}

}  // namespace

Specs Concat::infer(const Specs& in) const {
  require_inputs(in, std::vector(in.size(), DType::kF32));
  int64_t width = 0;
  for (const Spec& part : in) {
    require(part.rows == in[0].rows && part.row_shape.size() == 1,
            "needs matrices with the same rows");
    width += part.width();
  }
  return {in[0].with_rows_of({width})};
}

Gradients Concat::vjp(const Backward& b) const {
  Gradients gradients(b.in.size());
  int64_t first = 0;
  for (size_t i = 0; i < b.in.size(); first += b.in[i++].width()) {
    if (b.needs[i]) gradients[i] = apply(SliceColumns{first, b.in[i].width()}, {b.grad[0]})[0];
  }
  return gradients;
}

void Concat::cpu(const KernelArgs& k) const {
  int64_t first = 0;
  for (const Tensor& part : k.in) {
    copy_columns(part, 0, k.out[0], first, part.width());
    first += part.width();
  }
}

Specs SliceColumns::infer(const Specs& in) const {
  require_inputs(in, {DType::kF32});
  require(in[0].row_shape.size() == 1 && first >= 0 && count >= 0 && count <= in[0].width() - first,
          "needs a matrix that has those columns");
  return {in[0].with_rows_of({count})};
}

void SliceColumns::cpu(const KernelArgs& k) const {
  copy_columns(k.in[0], first, k.out[0], 0, count);
}

Tensor concat(const Tensors& parts) {
  return parts.size() == 1 ? parts[0] : apply(Concat{}, parts)[0];
}

}  // namespace lockstep
