#include "trainer/ops/update.h"
#include "trainer/kernels/parallel.h"
#include "trainer/kernels/row_sums.h"
#include "trainer/ops/embedding.h"

namespace lockstep {

Specs ClipFactor::infer(const Specs& in) const {
  require_inputs(in, std::vector(in.size(), DType::kF32));
  require(in[0] == Spec::dense({}, in[0].device), "the loss must be a scalar");
  return {in[0]};
}

void ClipFactor::cpu(const KernelArgs& k) const {
  constexpr int64_t kPiece = 16384;
  double total = 0;
  for (const Tensor& gradient : std::span(k.in).subspan(1)) {
    const auto* values = gradient.data<float>();
    const int64_t size = gradient.size();
    const int64_t pieces = (size + kPiece - 1) / kPiece;
    auto* sums = k.stream.scratch<double>(pieces);
    cpu::for_each(pieces, kPiece, [=](int64_t piece) {
      const float* x = values + piece * kPiece;
      sums[piece] = cpu::sum(std::min(kPiece, size - piece * kPiece),
                             [=](int64_t i) { return double{x[i]} * x[i]; });
    });
    for (int64_t piece = 0; piece < pieces; ++piece) total += sums[piece];
  }
  *k.out[0].data<float>() = factor(*k.in[0].data<float>(), total);
}

namespace {

Specs infer_update(const Specs& in, size_t moments) {
  const size_t gradient = moments + 3;
  require(in.size() == gradient + 1 || in.size() == gradient + 2, "has the wrong number of inputs");
  const Spec& weight = in[0];
  require(weight.dtype == DType::kF32 && !weight.rows.is_varying(), "needs a fixed F32 weight");
  for (size_t i = 1; i <= moments; ++i)
    require(in[i] == weight, "a moment differs from its weight");
  require(in[moments + 1] == StepValues::spec(weight.device) &&
              in[moments + 2] == Spec::dense({}, weight.device),
          "needs the step's values and a clip factor");
  if (in.size() == gradient + 1) {
    require(in[gradient].is_like(weight), "the gradient differs from its weight");
  } else {
    require_sparse_rows(in.back(), in[gradient], weight.row_shape);
  }
  return {};
}

template <class Rule>
void update_on_cpu(const Rule& rule, const KernelArgs& k) {
  const UpdateKernel kernel(rule, k.in);
  if (k.in.back().dtype() != DType::kI32) {
    cpu::parallel_for(k.in[0].size(), 8, [=](int64_t begin, int64_t end) {
      kernel.update(0, begin, end);  // Dense rows follow each other, as if they were one.
    });
    return;
  }
  const int64_t width = k.in[0].width();
  const int64_t rows = k.in.back().rows();
  cpu::for_each(rows, 8 * width, [=](int64_t row) {
    const int64_t coming = std::min(row + cpu::kRowsAhead, rows - 1);
    for (int64_t j = 0; j < width; j += cpu::kFloatsPerLine) kernel.prefetch(coming, j);
    kernel.update(row, 0, width);
  });
}

}  // namespace

Specs SgdUpdate::infer(const Specs& in) const { return infer_update(in, moments()); }
void SgdUpdate::cpu(const KernelArgs& k) const { update_on_cpu(*this, k); }

Specs AdagradUpdate::infer(const Specs& in) const { return infer_update(in, moments()); }
void AdagradUpdate::cpu(const KernelArgs& k) const { update_on_cpu(*this, k); }

Specs AdamUpdate::infer(const Specs& in) const { return infer_update(in, moments()); }
void AdamUpdate::cpu(const KernelArgs& k) const { update_on_cpu(*this, k); }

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
