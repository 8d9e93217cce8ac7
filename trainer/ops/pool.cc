#include "trainer/ops/pool.h"

#include "trainer/graph/apply.h"
#include "trainer/kernels/parallel.h"

namespace lockstep {

Specs SequencePool::infer(const Specs& in) const {
  require(in.size() == 1 && !in[0].levels.empty(), "needs sequences, and its input has no offsets");
  require_inputs(in, {DType::kF32});
  Spec out = in[0];
  out.rows = out.levels.back().sequences();
  out.levels.pop_back();
  if (pooltype != PoolType::kMax || is_test) return {out};
  return {out, out.with_rows_of(out.row_shape, DType::kI32)};
}

Gradients SequencePool::vjp(const Backward& b) const {
  require(!is_test, "sequence_pool: there is no backward after a forward with is_test=true");
  Tensors inputs = {b.grad[0], b.in[0]};
  if (b.may_share_rows && adds_rows(pooltype)) {
    const Tensors shared = apply(SharedPoolGrad{pooltype}, inputs);
    Gradient gradient(shared[0]);
    gradient.sources = shared[1];
    return {gradient};
  }
  if (pooltype == PoolType::kMax) inputs.push_back(b.out[1]);
  return {apply(SequencePoolGrad{pooltype}, inputs)[0]};
}

void SequencePool::cpu(const KernelArgs& k) const {
  const PoolForward forward(*this, k.in[0], k.out);
  const ContiguousRows rows{k.in[0].data<float>(), forward.width};
  const int64_t sequences = k.out[0].rows();
  cpu::for_each(sequences, k.in[0].size() / (sequences + 1),
                [=](int64_t sequence) { forward.pool(rows, sequence, 0, forward.width); });
}

Specs SequencePoolGrad::infer(const Specs& in) const {
  require(in.size() >= 2, "needs a gradient and the pooled input");
  const Spec x = in[1].with_rows_of(in[0].row_shape, DType::kF32);
  const Specs pooled = SequencePool{.pooltype = pooltype}.infer({x});
  require(in.size() == pooled.size() + 1, "needs max_index for MAX, and only then");
  require(in[0].is_like(pooled[0]) && (in.size() == 2 || in[2].is_like(pooled[1])),
          "needs one row for each sequence");
  return {x};
}

void SequencePoolGrad::cpu(const KernelArgs& k) const {
  const PoolBackward backward(pooltype, k.in);
  auto* out = k.out[0].data<float>();
  const int64_t sequences = k.in[0].rows();
  cpu::for_each(sequences, k.out[0].size() / (sequences + 1), [=](int64_t sequence) {
    const int32_t* starts = backward.offsets.starts;
    for (int64_t r = starts[sequence]; r < starts[sequence + 1]; ++r) {
      float* row = out + r * backward.width;
      backward.spread(sequence, r, 0, backward.width, [=](int64_t j, float g) { row[j] = g; });
    }
  });
}

Specs SharedPoolGrad::infer(const Specs& in) const {
  require(adds_rows(pooltype), "the rows of this pooling do not share a gradient");
  const Spec rows = SequencePoolGrad{pooltype}.infer(in)[0];
  return {in[0], rows.with_rows_of({}, DType::kI32)};
}

void SharedPoolGrad::cpu(const KernelArgs& k) const {
  const PoolBackward backward(pooltype, k.in);
  auto* shares = k.out[0].data<float>();
  auto* sequence_of = k.out[1].data<int32_t>();
  const bool is_in_place = pooltype == PoolType::kSum && shares == backward.grad;
  cpu::parallel_for(k.in[0].rows(), 16 + backward.width, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end && !is_in_place; ++i)
      backward.share(i, 0, backward.width, shares);
    // Marks where sequences start, and then fills the gaps: short loops would be mispredicted.
    const int32_t* starts = backward.offsets.starts;
    const int32_t last = starts[end];
    std::fill(sequence_of + starts[begin], sequence_of + last, 0);
    for (int64_t i = begin; i < end && starts[i] < last; ++i)
      sequence_of[starts[i]] = static_cast<int32_t>(i);
    for (int32_t row = starts[begin], latest = 0; row < last; ++row)
      sequence_of[row] = latest = std::max(latest, sequence_of[row]);
  });
}

Tensor sequence_pool(const Tensor& x, bool is_test, std::string_view pooltype, float pad_value) {
  return apply(SequencePool{is_test, parse_enum<PoolType>(pooltype), pad_value}, {x})[0];
}

}  // namespace lockstep
