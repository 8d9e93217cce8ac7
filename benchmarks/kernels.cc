// Single kernels, beside the copy bandwidth and the sgemm rate that bound them. Names start with
// the device, and the GPU's are there if a GPU is.

#include <benchmark/benchmark.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include <cmath>
#include <cstring>
#include <random>

#include "comm/devices.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/kernels/parallel.h"
#include "trainer/kernels/random.h"
#include "trainer/ops/dropout.h"
#include "trainer/ops/embedding.h"
#include "trainer/ops/linear.h"
#include "trainer/ops/loss.h"
#include "trainer/ops/rnn/recurrence.h"
#include "trainer/ops/update.h"

namespace lockstep {
namespace {

using Starts = std::vector<int32_t>;

/// What one run must move or compute.
struct Work {
  int64_t bytes = 0;
  int64_t flops = 0;
};

void time_runs(benchmark::State& state, Device device, Work work,
               const std::function<void()>& run) {
  const int batch = device == Device::kCpu ? 1 : 20;  // So that the wait for a GPU counts little.
  const auto run_batch = [&] {
    for (int i = 0; i < batch; ++i) run();
    Stream::of(device).synchronize();
  };
  run_batch();
  while (state.KeepRunningBatch(batch)) run_batch();
  for (const auto& [name, amount] : {std::pair{"bytes", work.bytes}, {"flops", work.flops}}) {
    if (amount == 0) continue;
    state.counters[name] = {static_cast<double>(amount),
                            benchmark::Counter::kIsIterationInvariantRate};
  }
}

/// An op with its outputs allocated once.
class Kernel {
 public:
  Kernel(Op op, Tensors inputs) : op_(std::move(op)), inputs_(std::move(inputs)) {
    for (const Spec& spec : op_.infer(specs_of(inputs_)))
      outputs_.push_back(Tensor::uninitialized(spec));
    (*this)();
  }

  void operator()() const { op_.run(Stream::of(inputs_[0].device()), inputs_, outputs_); }
  const Tensor& output(size_t index) const { return outputs_[index]; }

 private:
  Op op_;
  Tensors inputs_;
  Tensors outputs_;
};

Tensor noise(const Shape& shape, Device device) { return uniform_random(shape, device, 0.1F, 1); }

Tensor ragged_noise(const Starts& starts, int64_t width, Device device) {
  return Tensor::from(Spec::ragged(make_levels({starts}, device), {width}, device),
                      noise({starts.back(), width}, Device::kCpu).to_vector<float>());
}

/// Sequences of log-normal lengths, until they have `rows` rows.
Starts log_normal_starts(int32_t rows, double median) {
  std::mt19937 engine(1);
  std::lognormal_distribution<double> length(std::log(median), 0.6);
  Starts starts = {0};
  while (starts.back() < rows) {
    starts.push_back(std::min(rows, starts.back() + 1 + static_cast<int32_t>(length(engine))));
  }
  return starts;
}

int64_t bytes_of_all(const Tensors& tensors) {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += std::ssize(tensor.bytes());
  return bytes;
}

constexpr int32_t kBeyondCaches = 1 << 26;  // Floats.

void copy_memory(benchmark::State& state, Device device) {
  const Tensor from = noise({kBeyondCaches}, device);
  const Tensor to = Tensor::uninitialized(from.spec());
  std::byte* target = to.bytes().data();
  const std::span<std::byte> source = from.bytes();
  time_runs(state, device, {bytes_of_all({from, to})}, [&] {
    if (device != Device::kCpu) {
      copy_bytes(device, target, source.data(), source.size());
      return;
    }
    cpu::parallel_for(std::ssize(source), 1, [&](int64_t begin, int64_t end) {
      std::memcpy(target + begin, &source[begin], end - begin);
    });
  });
}

/// oneDNN's own, on its own threads.
void sgemm(benchmark::State& state, Device device) {
  constexpr int64_t kSide = 3072;
  const Tensor a = noise({kSide, kSide}, device);
  const Tensor c = Tensor::uninitialized(a.spec());
  omp_set_num_threads(cpu::thread_count());
  time_runs(state, device, {.flops = 2 * kSide * kSide * kSide}, [&] {
    dnnl_sgemm('N', 'N', kSide, kSide, kSide, 1, a.data<float>(), kSide, a.data<float>(), kSide, 0,
               c.data<float>(), kSide);
  });
}

void linear_product(benchmark::State& state, Device device, Precision precision) {
  const DType operands = operand_type(precision);
  time_runs(state, device, {.flops = int64_t{2} * 700 * 650 * 10'000},
            Kernel(MatMul{false, true, precision}, {cast(noise({700, 650}, device), operands),
                                                    cast(noise({10'000, 650}, device), operands)}));
}

/// Forward and backward. With `is_skewed`, one sequence has half the rows.
void pool(benchmark::State& state, Device device, int32_t width, bool is_skewed) {
  const int32_t rows = kBeyondCaches / width;
  Starts starts = log_normal_starts(is_skewed ? rows / 2 : rows, 22);
  if (is_skewed) starts.push_back(rows);
  const Tensor x = ragged_noise(starts, width, device);
  const Kernel forward(SequencePool{.pooltype = PoolType::kSum}, {x});
  const Kernel backward(SequencePoolGrad{PoolType::kSum}, {forward.output(0), x});
  time_runs(state, device, {2 * bytes_of_all({x, forward.output(0)})}, [&] {
    forward();
    backward();
  });
}

/// Forward and backward, on log-uniform ids.
void pooled_embedding(benchmark::State& state, Device device) {
  constexpr int32_t kTokens = 1 << 18;
  const Tensor table = noise({1 << 20, 64}, device);
  std::mt19937 engine(1);
  std::uniform_real_distribution<double> log_id(0, 20);
  std::vector<int32_t> values(kTokens);
  for (int32_t& id : values) id = static_cast<int32_t>(std::exp2(log_id(engine))) - 1;
  const Tensor ids = Tensor::from(
      Spec::ragged(make_levels({log_normal_starts(kTokens, 22)}, device), {}, device, DType::kI32),
      values);
  const Kernel forward(PooledEmbedding{}, {table, ids});
  const Kernel share(SharedPoolGrad{}, {forward.output(0), ids});
  const Kernel backward(SumById{}, {ids, share.output(0), share.output(1)});
  time_runs(state, device, {int64_t{2} * kTokens * table.width() * int64_t{sizeof(float)}}, [&] {
    forward();
    share();
    backward();
  });
}

/// Forward and backward, without the products that cover all time steps at once.
void lstm(benchmark::State& state, Device device, const Starts& starts, int64_t units) {
  const Tensor weight = noise({4 * units, units}, device);
  const Kernel forward(
      Recurrence{}, {ragged_noise(starts, 4 * units, device), weight, noise({4 * units}, device)});
  const Kernel backward(RecurrenceGrad{},
                        {forward.output(0), weight, forward.output(1), forward.output(2)});
  const int64_t later_rows = starts.back() - (std::ssize(starts) - 1);
  time_runs(state, device, {.flops = 4 * later_rows * weight.size()}, [&] {
    forward();
    backward();
  });
}

void cross_entropy(benchmark::State& state, Device device) {
  const Tensor logits = noise({700, 10'000}, device);
  const Tensor labels = Tensor::zeros(logits.spec().with_rows_of({}, DType::kI32));
  time_runs(state, device, {bytes_of_all({logits})},
            Kernel(SoftmaxCrossEntropy{}, {logits, labels}));
}

void dropout_mask(benchmark::State& state, Device device) {
  const Tensor x = noise({4096, 512}, device);
  time_runs(state, device, {bytes_of_all({x, x})},
            Kernel(Dropout{0.1F}, {x, Tensor::zeros(DropoutWords::spec(device)), x}));
}

void adam(benchmark::State& state, Device device) {
  const Tensor grad = noise({16'384, 1024}, device);
  const Tensor weight = noise(grad.shape(), device);
  const Tensors inputs = {weight,
                          weight,  // In the place of a BF16 copy.
                          Tensor::zeros(grad.spec()),
                          Tensor::zeros(grad.spec()),
                          Tensor::from(StepValues::spec(device), StepValues{0.001F}.to_vector()),
                          Tensor::scalar(1, device),
                          grad};
  time_runs(state, device, {7 * bytes_of_all({grad})}, Kernel(AdamUpdate{}, inputs));
}

void register_kernels(Device device) {
  const auto add = [=](std::string_view name, auto* function, const auto&... arguments) {
    const std::string full_name = fmt::format("{}/{}", to_string(device), name);
    benchmark::RegisterBenchmark(full_name.c_str(), function, device, arguments...)
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond);
  };
  Starts windows;
  for (int32_t run = 0; run <= 20; ++run) windows.push_back(35 * run);

  add("copy", copy_memory);
  if (device == Device::kCpu) add("sgemm", sgemm);
  add("linear_fp32", linear_product, Precision::kF32);
  add("linear_bf16", linear_product, Precision::kBf16);
  add("pool_narrow", pool, 16, false);
  add("pool_wide", pool, 256, false);
  add("pool_skewed", pool, 64, true);
  add("pooled_embedding", pooled_embedding);
  add("lstm_256", lstm, log_normal_starts(1700, 11), 256);
  add("lstm_650", lstm, windows, 650);
  add("cross_entropy", cross_entropy);
  add("dropout", dropout_mask);
  add("adam", adam);
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  return lockstep::run_program([] {
    lockstep::cpu::set_thread_count(omp_get_max_threads());
    lockstep::register_kernels(lockstep::Device::kCpu);
    if (!lockstep::comm::find_gpus().gpus.empty())
      lockstep::register_kernels(lockstep::Device::kCuda);
    benchmark::RunSpecifiedBenchmarks();
    return lockstep::ExitCode::kFinished;
  });
}
