#include "trainer/ops/average.h"

#include "trainer/tensor/parallel.h"

namespace lockstep {

Specs CatchUpAverage::infer(const Specs& in) const {
  std::vector dtypes = {DType::kF32, DType::kI64, DType::kF32, DType::kI64, DType::kI32};
  if (in.size() < dtypes.size()) dtypes.pop_back();
  require_inputs(in, dtypes);
  require(!in[0].rows.is_varying() && in[2] == in[0],
          "the average and the weight must have one fixed shape");
  require(in[1] == in[0].with_rows_of({}, DType::kI64) &&
              in[3] == Spec::dense({}, in[0].device, DType::kI64),
          "needs a step for each row, and one to reach");
  require(in.back().row_shape.empty(), "needs one id in each row");
  return {};
}

void CatchUpAverage::cpu(const KernelArgs& k) const {
  const AverageRows rows(*this, k.in);
  const int64_t width = k.in[0].width();
  cpu::for_each(AverageRows::counted_by(k.in).rows(), 2 * width, [=](int64_t i) {
    rows.blend(i, 0, width);
    rows.stamp(i);
  });
}

}  // namespace lockstep
