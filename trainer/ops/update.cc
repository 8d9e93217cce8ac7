#include "trainer/ops/update.h"
#include "trainer/kernels/parallel.h"
#include "trainer/kernels/row_sums.h"
#include "trainer/kernels/sort.h"
#include "trainer/ops/embedding.h"

namespace lockstep {
namespace {

Specs infer_update(Specs in, size_t moments) {
  const size_t gradient = moments + 4;
  if (in.size() > gradient + 1 && in.back().dtype == DType::kF32) {
    const Spec& weight = in[0];
    const int64_t size = weight.rows.count() * weight.width();
    const int64_t blocks = (size + GroupFactors::kBlock - 1) / GroupFactors::kBlock;
    require(
        in.back() == GroupFactors::spec(1, weight.device) ||
            (in.size() == gradient + 2 && in.back() == GroupFactors::spec(blocks, weight.device)),
        "needs group factors for the whole weight, or for each block of a dense one");
    in.pop_back();
  }
  require(in.size() > gradient && in.size() <= gradient + 4, "has the wrong number of inputs");
  const Spec& weight = in[0];
  require(weight.dtype == DType::kF32 && !weight.rows.is_varying(), "needs a fixed F32 weight");
  require(in[1] == weight || in[1] == weight.as(DType::kBf16), "the copy differs from its weight");
  for (size_t i = 0; i < moments; ++i)
    require(in[2 + i] == weight, "a moment differs from its weight");
  require(in[moments + 2] == StepValues::spec(weight.device) &&
              in[moments + 3] == Spec::dense({}, weight.device),
          "needs the step's values and a clip factor");
  if (in.size() == gradient + 1) {
    require(in[gradient].is_like(weight), "the gradient differs from its weight");
    return {};
  }
  const bool has_sources = in.size() >= gradient + 3;
  require(!has_sources || weight.device == Device::kCpu, "on a GPU, needs rows that are summed");
  require_sparse_rows(in[gradient + 1], in[gradient], weight.row_shape,
                      has_sources ? &in[gradient + 2] : nullptr);
  if (in.size() == gradient + 4) require_lane_starts(in.back());
  if (!has_sources) return {};
  return {spec_of_sums(1, weight.device)};
}

/// The sum of a row never leaves the registers, and the table is walked once. Returns the sums'
/// squares, or 0.
template <class Rule>
OrderFreeSum sum_and_update(const UpdateKernel<Rule>& kernel, Stream& stream,
                            std::span<const Tensor> gradient) {
  const cpu::SortedIds sorted =
      cpu::sort_ids(stream, gradient.subspan(1, 1), gradient[2].data<int32_t>());
  const int64_t width = gradient[0].width();
  const cpu::IndexedRows terms{gradient[0].data<float>(), width, sorted.members};
  const auto lane_ends =
      gradient.size() > 3 ? lane_ends_of(gradient[3]) : std::span<const int32_t>();
  const bool measures = kernel.is_asked_for_norm();
  auto* squares = stream.scratch<double>(sorted.groups);
  if (measures) std::fill_n(squares, sorted.groups, 0);
  cpu::for_each_group(sorted.starts, sorted.groups, width, [=](int64_t group, cpu::RowSpan rows) {
    kernel.prefetch(sorted.ids[std::min(group + cpu::kRowsAhead, sorted.groups - 1)]);
    const int32_t id = sorted.ids[group];
    if (!kernel.has_row(id)) return;
    cpu::sum_strips_by_lane(terms, rows, lane_ends,
                            [&](int64_t first, int64_t columns, const float* sum) {
                              kernel.update(id * width + first, columns, sum);
                              if (measures) squares[group] += cpu::squares_of_strip(columns, sum);
                            });
  });
  OrderFreeSum total{};
  for (int64_t i = 0; measures && i < sorted.groups; ++i)
    total = total + OrderFreeSum::of(squares[i]);
  return total;
}

template <class Rule>
void update_on_cpu(const Rule& rule, const KernelArgs& k) {
  const UpdateKernel kernel(rule, k.in);
  const std::span<const Tensor> gradient = kernel.gradient(rule, k.in);
  const auto* values = gradient[0].data<float>();
  if (gradient.size() == 1) {
    constexpr int64_t kRun = 2048;  // The copy is written while the weights are in the cache.
    const int64_t size = k.in[0].size();
    cpu::for_each((size + kRun - 1) / kRun, 8 * kRun, [=](int64_t run) {
      const int64_t end = std::min((run + 1) * kRun, size);
      for (int64_t first = run * kRun; first < end;) {
        const int64_t next = kernel.end_of_group(first, end);
        kernel.update(first, next - first, values + first);
        first = next;
      }
    });
  } else if (gradient.size() == 2) {
    const auto* ids = gradient[1].data<int32_t>();
    const int64_t rows = gradient[1].rows();
    const int64_t width = k.in[0].width();
    cpu::for_each(rows, 8 * width, [=](int64_t row) {
      kernel.prefetch(ids[std::min(row + cpu::kRowsAhead, rows - 1)]);
      if (kernel.has_row(ids[row])) kernel.update(ids[row] * width, width, values + row * width);
    });
  } else {
    *sums_in(k.out[0]) = sum_and_update(kernel, k.stream, gradient);
  }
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

Specs AveragedRows::infer(const Specs& in) const {
  require(in.size() == 5, "needs the ids of the rows");
  CatchUpAverage().infer(in);
  return {in[4].with_rows_of(in[0].row_shape)};
}

void AveragedRows::cpu(const KernelArgs& k) const {
  const AverageRows rows({decay, debias}, k.in);
  auto* out = k.out[0].data<float>();
  const int64_t width = k.in[0].width();
  cpu::for_each(k.out[0].rows(), 2 * width, [=](int64_t i) { rows.blend(i, 0, width, out); });
}

}  // namespace lockstep
