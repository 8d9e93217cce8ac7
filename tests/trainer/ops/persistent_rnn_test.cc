#include "trainer/ops/rnn/persistent_rnn.h"

#include "tests/trainer/support/gpu_kernel_test.h"
#include "tests/trainer/support/host_backend.h"

namespace lockstep {

class PersistentRecurrenceTest : public GpuKernelTest {
 protected:
  using Pass = gpu::PersistentPlan::Pass;

  /// The CPU half's GPU. It is small, so that small layers already need several slices.
  struct Emulation {
    gpu::PersistentLimits limits = {.blocks = 12, .shared_bytes = 28 << 10};
    bool downwards = false;
  };

  template <class Definition>
  static Tensors on_gpu(const Definition& op, const Tensors& inputs, const Emulation& emulation) {
    return run_gpu_kernel(op, inputs, [&](const KernelArgs& k) {
      const Pass pass = std::is_same_v<Definition, Recurrence> ? Pass::kForward : Pass::kBackward;
      const int64_t sequences = k.in[0].spec().levels.back().sequences().capacity();
      const auto plan = gpu::plan_persistent(pass, op.cell, k.in[1].width(), sequences,
                                             op.precision, emulation.limits);
      if (!plan) FAIL() << "there is no plan";
      const HostBackend backend(emulation.downwards);
      with_float_type(k.in[0], [&]<class T>() {
        backend.launch_cooperative(gpu::prepare_persistent<T>(backend, *plan, op, k));
      });
    });
  }

  Tensors forward_inputs(Cell cell, int64_t units, const Ints& lengths, bool carries_state) {
    const int64_t gates = gate_count(cell) * units;
    const Spec x = sequences_of(lengths, gates);
    const Spec weight = Spec::dense({gates, units}, Device::kCpu);
    Floats weights = values(random(weight));
    for (float& value : weights) value /= std::sqrt(static_cast<float>(units));
    Tensors inputs = {random(x), Tensor::from(weight, weights),
                      random(Spec::dense({gates}, Device::kCpu))};
    if (carries_state) {
      inputs.push_back(random(
          {DType::kF32, Device::kCpu, x.levels[0].sequences(), {state_count(cell) * units}}));
    }
    return inputs;
  }

  void expect_plain_results(const Recurrence& op, const Tensors& inputs, const Emulation& emulation,
                            float tolerance = 2e-5F) {
    SCOPED_TRACE(fmt::format("{} of {}", to_string(Op(op)), to_string(inputs[0].spec())));
    const Tensors forward = run_cpu_kernel(op, inputs);
    expect_near(on_gpu(op, inputs, emulation), forward, tolerance);

    const Tensors saved = {random(forward[0].spec()), inputs[1], forward[1], forward[2]};
    const RecurrenceGrad backward{op.cell, op.reverse};
    expect_near(on_gpu(backward, saved, emulation), run_cpu_kernel(backward, saved), tolerance);
  }

  Ints random_lengths(size_t count, int limit) {
    Ints lengths(count);
    for (int32_t& length : lengths) length = static_cast<int32_t>(engine_() % limit);
    return lengths;
  }
};
ON_BOTH_DEVICES(PersistentRecurrenceTest);

TEST_P(PersistentRecurrenceTest, MatchesThePlainKernelsAtOddSizes) {
  for (const Cell cell : {Cell::kLstm, Cell::kGru}) {
    for (const int64_t units : {1, 6, 37}) {
      for (const bool flipped : {false, true}) {
        expect_plain_results({cell, /*reverse=*/flipped},
                             forward_inputs(cell, units, random_lengths(23, 6), !flipped),
                             {.downwards = flipped});
      }
    }
  }
}

TEST_P(PersistentRecurrenceTest, MatchesThemOnBf16Tensors) {
  for (const Cell cell : {Cell::kLstm, Cell::kGru}) {
    Tensors inputs = forward_inputs(cell, 13, random_lengths(23, 6), true);
    inputs[0] = Tensor::from(inputs[0].spec().as(DType::kBf16), values(inputs[0]));
    expect_plain_results({cell}, inputs, {}, 0x1p-6F);
  }
}

TEST_P(PersistentRecurrenceTest, TakesEmptyBatchesAndOneSequenceThatFillsTheCapacity) {
  for (const Ints& lengths : {Ints{}, Ints{0, 0}, Ints{16}, Ints(16, 1)})
    expect_plain_results({}, forward_inputs(Cell::kLstm, 5, lengths, true), {});
}

TEST_P(PersistentRecurrenceTest, MatchesThemWhereABlockOwnsMoreUnitsThanItHasThreads) {
  expect_plain_results({}, forward_inputs(Cell::kLstm, 67, random_lengths(29, 4), false),
                       {.limits = {.blocks = 3, .shared_bytes = 64 << 10}});
}

TEST_P(PersistentRecurrenceTest, ASequencesBitsDoNotDependOnTheOthers) {
  Ints lengths = random_lengths(41, 7);
  lengths[0] = 4;
  const Tensors many = forward_inputs(Cell::kLstm, 37, lengths, false);
  const auto first_rows = [](const Tensor& tensor) {
    Floats rows = values(tensor);
    rows.resize(4 * tensor.width());
    return rows;
  };
  const Tensor alone = Tensor::from(sequences_of({4}, many[0].width()), first_rows(many[0]));
  EXPECT_EQ(values(on_gpu(Recurrence(), {alone, many[1], many[2]}, {})[0]),
            first_rows(on_gpu(Recurrence(), many, {.downwards = true})[0]));
}

TEST_P(PersistentRecurrenceTest, RoundsBothFactorsToThePrecision) {
  const Tensors inputs = forward_inputs(Cell::kGru, 9, {1, 1, 1}, true);
  for (const Precision precision : {Precision::kTf32, Precision::kBf16}) {
    Tensors rounded = inputs;
    for (const int factor : {1, 3}) {
      Floats numbers = values(inputs[factor]);
      for (float& number : numbers) number = gpu::rounded_operand(number, precision);
      rounded[factor] = Tensor::from(inputs[factor].spec(), numbers);
    }
    // The activations of a GRU's first step take the initial state through the product alone.
    const Tensor expected = run_cpu_kernel(Recurrence{Cell::kGru}, rounded)[1];
    expect_near({on_gpu(Recurrence{Cell::kGru, false, precision}, inputs, {})[1]}, {expected},
                2e-6F);
  }
}

/// Sizes that fill a GPU, on both of its paths.
using LargeRecurrenceTest = PersistentRecurrenceTest;
ON_THE_GPU(LargeRecurrenceTest);

TEST_P(LargeRecurrenceTest, MatchesThePlainKernels) {
  for (const auto& [units, sequences] : {std::pair{256, 128}, {650, 20}, {2051, 3}, {33, 9001}}) {
    for (const Cell cell : {Cell::kLstm, Cell::kGru}) {
      expect_plain_results({cell}, forward_inputs(cell, units, random_lengths(sequences, 9), true),
                           {}, 1e-4F);
    }
  }
}

TEST(PersistentPlan, StaysWithinTheGpuAndCoversAllUnits) {
  using Pass = gpu::PersistentPlan::Pass;
  constexpr gpu::PersistentLimits kA100 = {108, 163 << 10};
  constexpr gpu::PersistentLimits kH100 = {132, 227 << 10};
  for (const gpu::PersistentLimits limits : {kA100, kH100}) {
    for (const Pass pass : {Pass::kForward, Pass::kBackward}) {
      for (int units = 1; units <= 650; ++units) {
        const auto plan =
            gpu::plan_persistent(pass, Cell::kLstm, units, 20, Precision::kF32, limits);
        if (!plan) FAIL() << "no plan for " << units;
        EXPECT_LE(plan->blocks(), limits.blocks);
        EXPECT_LE(plan->matrix.shared_bytes(), limits.shared_bytes);
        EXPECT_EQ(plan->slices, (units + plan->slice_units - 1) / plan->slice_units);
      }
      EXPECT_TRUE(gpu::plan_persistent(pass, Cell::kLstm, 256, 128, Precision::kF32, limits));
      EXPECT_FALSE(gpu::plan_persistent(pass, Cell::kLstm, 256, 1024, Precision::kF32, limits));
      EXPECT_FALSE(gpu::plan_persistent(pass, Cell::kLstm, 2048, 16, Precision::kF32, limits));
    }
  }
  EXPECT_FALSE(gpu::plan_persistent(Pass::kForward, Cell::kGru, 8, 16, Precision::kF32, {}));
}

}  // namespace lockstep
