#include "trainer/ops/pooled_embedding.h"

#include "trainer/ops/embedding.h"
#include "trainer/ops/sparse_rows.h"
#include "trainer/tensor/parallel.h"

namespace lockstep {

Specs PooledEmbedding::infer(const Specs& in) const {
  return pooling().infer(Embedding().infer(in));
}

void PooledEmbedding::cpu(const KernelArgs& k) const {
  check_ids(k.in[1], k.in[0]);
  const PoolForward forward(pooling(), k.in[1], k.out);
  const ContiguousRows table{k.in[0].data<float>(), forward.width};
  const auto* ids = k.in[1].data<int32_t>();
  const int64_t count = k.in[1].rows();
  const auto row_at = [=](int64_t row) {
    // Rows of a large table are rarely in the cache, and the hardware cannot guess the next.
    constexpr int64_t kRowsAhead = 8;
    constexpr int64_t kFloatsPerLine = 16;
    const float* coming = table(ids[std::min(row + kRowsAhead, count - 1)]);
    for (int64_t j = 0; j < table.width; j += kFloatsPerLine) __builtin_prefetch(coming + j);
    return table(ids[row]);
  };
  const int64_t sequences = k.out[0].rows();
  cpu::for_each(sequences, count * forward.width / (sequences + 1),
                [=](int64_t sequence) { forward.pool(row_at, sequence, 0, forward.width); });
}

Specs PooledEmbeddingGrad::infer(const Specs& in) const {
  require(in.size() >= 2, "needs a gradient and the ids");
  Specs unfused = in;
  unfused[1] = in[1].with_rows_of(in[0].row_shape);
  return SumById().infer({in[1], SequencePoolGrad{pooltype}.infer(unfused)[0]});
}

void PooledEmbeddingGrad::cpu(const KernelArgs& k) const {
  const PoolBackward backward(pooltype, k.in);
  const IdGroups groups = cpu::group_ids(k.stream, {&k.in[1], 1}, k.out[0]);
  auto* sequence_of = k.stream.scratch<int32_t>(k.in[1].spec().rows.capacity());
  const int32_t* starts = backward.offsets.starts;
  for (int64_t sequence = 0, n = k.in[0].rows(); sequence < n; ++sequence) {
    std::fill(sequence_of + starts[sequence], sequence_of + starts[sequence + 1], sequence);
  }
  auto* sums = k.out[1].data<float>();
  const int64_t width = backward.width;
  cpu::for_each(k.out[0].rows(), 2 * width, [=](int64_t g) {
    sum_pooled_group(backward, groups, sequence_of, g, 0, width, sums + g * width);
  });
}

}  // namespace lockstep
