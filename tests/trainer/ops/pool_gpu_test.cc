#include "trainer/ops/pool_gpu.h"

#include <cmath>

#include "tests/trainer/support/gpu_kernel_test.h"
#include "tests/trainer/support/host_backend.h"
#include "trainer/ops/embedding.h"

namespace lockstep {

class GpuPoolingTest : public GpuKernelTest {
 protected:
  static constexpr std::array kTypes = {PoolType::kAverage, PoolType::kSum,   PoolType::kSqrt,
                                        PoolType::kMax,     PoolType::kFirst, PoolType::kLast};

  /// On both sides of the spans of the first two levels.
  static Ints odd_lengths() { return {0, 1, 33, 32, 0, 0, 31, 1025, 2, 64, 65, 1024, 33, 2100, 0}; }

  static Tensors on_gpu(const SequencePool& op, const Tensors& inputs) {
    return run_gpu_kernel(op, inputs, [&](const KernelArgs& k) {
      gpu::pool_rows(HostBackend(), PoolForward(op, k.in[0], k.out), k.in[0].spec().levels.back(),
                     gpu::MatrixRows{k.in[0].data<float>(), k.in[0].width()});
    });
  }
  static Tensors on_gpu(const PooledEmbedding& op, const Tensors& inputs) {
    return run_gpu_kernel(op, inputs, [&](const KernelArgs& k) {
      gpu::BadId bad{0, -1};
      gpu::pool_rows(HostBackend(/*downwards=*/true), PoolForward(op.pooling(), k.in[1], k.out),
                     k.in[1].spec().levels.back(), gpu::LookedUpRows(k.in[0], k.in[1], &bad));
      if (bad.table_rows >= 0)
        throw InputError("id {} is outside a table of {} rows", bad.id, bad.table_rows);
    });
  }
  static Tensors on_gpu(const SequencePoolGrad& op, const Tensors& inputs) {
    return run_gpu_kernel(op, inputs, [&](const KernelArgs& k) {
      gpu::spread_over_rows(HostBackend(), PoolBackward(op.pooltype, k.in), k.out[0]);
    });
  }
  /// The CPU numbers positions by counts, so only the last part may have unused rows.
  static Tensors on_gpu(const SumById& op, const Tensors& inputs) {
    return run_gpu_kernel(op, inputs, [&](const KernelArgs& k) {
      const size_t parts = k.in.size() / 2;
      const cpu::SortedIds sorted =
          cpu::sort_ids(k.stream, std::span(k.in).first(parts),
                        k.in.size() == 3 ? k.in[2].data<int32_t>() : nullptr);
      k.out[0].spec().rows.set_count(sorted.groups);
      std::copy_n(sorted.ids, sorted.groups, k.out[0].data<int32_t>());
      if (parts > 1) {
        gpu::sum_parts_by_group(HostBackend(), sorted, std::span(k.in).last(parts), k.out[1]);
        return;
      }
      const gpu::MatrixRows rows{k.in[1].data<float>(), k.in[1].width()};
      gpu::sum_groups(HostBackend(/*downwards=*/true), sorted, rows, {rows.data}, k.out[1]);
    });
  }

  /// Their sums are exact in any order, and their maxima are often tied.
  Tensor whole_numbers(const Spec& spec) {
    Floats drawn = values(random(spec));
    for (float& value : drawn) value = std::round(200 * value);
    return Tensor::from(spec, drawn);
  }

  /// Below 1024, and log-uniform, so that a few are very hot.
  Tensor hot_ids(const Spec& like) {
    Ints drawn(like.rows.count());
    for (int32_t& id : drawn) id = static_cast<int32_t>(engine_() % 1024 >> engine_() % 11);
    return Tensor::from(like.with_rows_of({}, DType::kI32), drawn);
  }

  /// The inputs of the backward of a pooling of `x` that gave `pooled`.
  Tensors backward_inputs(const Tensor& x, const Tensors& pooled) {
    Tensors inputs = {random(pooled[0].spec()), x};
    inputs.insert(inputs.end(), pooled.begin() + 1, pooled.end());
    return inputs;
  }

  void expect_plain_results(const SequencePool& op, const Tensor& x) {
    SCOPED_TRACE(fmt::format("{} of {}", to_string(Op(op)), to_string(x.spec())));
    const Tensors pooled = run_cpu_kernel(op, {x});
    expect_equal(on_gpu(op, {x}), pooled);
    if (op.is_test) return;
    const Tensors inputs = backward_inputs(x, pooled);
    const SequencePoolGrad backward{op.pooltype};
    expect_equal(on_gpu(backward, inputs), run_cpu_kernel(backward, inputs));
  }
};
ON_BOTH_DEVICES(GpuPoolingTest);

TEST_P(GpuPoolingTest, MatchesThePlainKernelsAtOddLengthsAndWidths) {
  for (const int64_t width : {1, 7, 16}) {
    for (const Ints& lengths : {odd_lengths(), Ints{}, Ints{0, 0}, Ints{32}, Ints{1024}}) {
      const Tensor x = whole_numbers(sequences_of(lengths, width));
      for (const PoolType type : kTypes) expect_plain_results({false, type, 0.5F}, x);
      expect_plain_results({.is_test = true, .pooltype = PoolType::kMax}, x);
    }
  }
}

TEST_P(GpuPoolingTest, MatchesThemWhereverSequencesFallAmongTheWindows) {
  for (int round = 0; round < 40; ++round) {
    Ints lengths(1 + engine_() % 40);
    for (int32_t& length : lengths)
      length = static_cast<int32_t>(engine_() % 4096 >> engine_() % 13);
    expect_plain_results({.pooltype = PoolType::kSum}, whole_numbers(sequences_of(lengths, 1)));
  }
}

TEST_P(GpuPoolingTest, MatchesThemForOneHugeSequenceAmongShortOnes) {
  const Tensor x = whole_numbers(sequences_of({3, 0, 70001, 5, 1}, 4));
  for (const PoolType type : {PoolType::kAverage, PoolType::kMax})
    expect_plain_results({.pooltype = type}, x);
}

TEST_P(GpuPoolingTest, TheFirstNanWinsAcrossPieces) {
  Floats column(2000, -INFINITY);
  column[40] = 7;
  column[1100] = column[1900] = NAN;
  const Tensors pooled = on_gpu(SequencePool{.pooltype = PoolType::kMax},
                                {Tensor::from(sequences_of({39, 1961}, 1), column)});
  EXPECT_THAT(values(pooled[0]), NearOrNan({-INFINITY, NAN}));
  EXPECT_THAT(pooled[1].to_vector<int32_t>(), ElementsAre(0, 1100));
}

TEST_P(GpuPoolingTest, AddsInRunsOf32FromEachSequencesOwnStart) {
  const auto sum_in_runs = [](Floats terms) {
    while (terms.size() > 1) {
      Floats sums((terms.size() + 31) / 32);
      for (size_t i = 0; i < terms.size(); ++i) sums[i / 32] += terms[i];
      terms = sums;
    }
    return terms.empty() ? 0 : terms[0];
  };
  const Tensor x = random(sequences_of(odd_lengths(), 1));
  const Floats all = values(x);
  Floats expected;
  for (auto begin = all.begin(); const int32_t length : odd_lengths()) {
    expected.push_back(sum_in_runs({begin, begin + length}));
    begin += length;
  }
  EXPECT_EQ(values(on_gpu(SequencePool{.pooltype = PoolType::kSum}, {x})[0]), expected);
}

TEST_P(GpuPoolingTest, SumsByIdMatchThePlainKernelOverSeveralParts) {
  for (const int64_t width : {3, 8}) {
    const Spec first = Spec::dense({301, width}, Device::kCpu);
    const Spec second = sequences_of({9001}, width);
    Ints ids = hot_ids(first).to_vector<int32_t>();
    ids[5] = -1;
    const Tensors inputs = {Tensor::from(first.with_rows_of({}, DType::kI32), ids), hot_ids(second),
                            whole_numbers(first), whole_numbers(second)};
    expect_equal(on_gpu(SumById(), inputs), run_cpu_kernel(SumById(), inputs));
  }
}

TEST_P(GpuPoolingTest, FusedFormsGiveTheBitsOfThePairsThatTheyStandFor) {
  for (const int64_t width : {3, 8}) {
    for (const Ints& lengths : {odd_lengths(), Ints{0}}) {
      const Tensor table = random(Spec::dense({1024, width}, Device::kCpu));
      const Tensor ids = hot_ids(sequences_of(lengths, width));
      const Tensor rows = run_cpu_kernel(Embedding(), {table, ids})[0];
      for (const PoolType type : kTypes) {
        const PooledEmbedding fused{false, type, 0.5F};
        SCOPED_TRACE(to_string(Op(fused)));
        const Tensors pooled = on_gpu(fused.pooling(), {rows});
        expect_equal(on_gpu(fused, {table, ids}), pooled);

        if (!adds_rows(type)) continue;
        const Tensors inputs = backward_inputs(rows, pooled);
        const Tensor spread = on_gpu(SequencePoolGrad{type}, inputs)[0];
        const Op share = SharedPoolGrad{type};
        const Tensors shared = run_gpu_kernel(
            share, inputs, [&](const KernelArgs& k) { share.run(k.stream, k.in, k.out); });
        expect_equal(on_gpu(SumById(), {ids, shared[0], shared[1]}),
                     on_gpu(SumById(), {ids, spread}));
      }
    }
  }
}

TEST_P(GpuPoolingTest, AnIdOutsideTheTableIsNamed) {
  const Tensor table = Tensor::from(Spec::dense({2, 1}, Device::kCpu), Floats{3, 4});
  const Tensor ids =
      Tensor::from(sequences_of({2, 2, 1}, 1).with_rows_of({}, DType::kI32), Ints{0, 1, 0, 5, 1});
  EXPECT_THAT(error_of([&] { on_gpu(PooledEmbedding{}, {table, ids}); }),
              HasSubstr("id 5 is outside a table of 2 rows"));
}

TEST(PackSize, IsFourOnlyIfEveryRowIsAligned) {
  alignas(16) const float matrix[8] = {};
  const auto size_for = [](int64_t width, const std::vector<const void*>& matrices) {
    int chosen = 0;
    gpu::with_pack_size(width, matrices, [&](int size) { chosen = size; });
    return chosen;
  };
  EXPECT_EQ(size_for(8, {matrix, matrix + 4, nullptr}), 4);
  EXPECT_EQ(size_for(6, {matrix}), 1);
  EXPECT_EQ(size_for(8, {matrix, matrix + 2}), 1);
}

}  // namespace lockstep
