// Eager against static for a whole training step, and the cost of calling a layer.

#include <benchmark/benchmark.h>

#include <cmath>
#include <random>

#include "base/file_system.h"
#include "base/local_files.h"
#include "trainer/data/corpus.h"
#include "trainer/kernels/parallel.h"
#include "trainer/train/step.h"

namespace lockstep {
namespace {

constexpr int kBatch = 1024;
constexpr int kBatchesInEpoch = 32;

constexpr std::string_view kBagJob = R"(
  data { label: "label" feature { name: "text" text { buckets: 1048576 } } }
  model {
    layer { embedding { dim: 64 } }
    layer { sequence_pool { pooltype: AVERAGE } }
    layer { dropout { rate: 0.1 } }
    layer { linear {} }
  }
  optimizer { sgd {} learning_rate: 0.1 }
  train { epochs: 1000000 batch_size: 1024 }
)";

/// 45 labels, log-normal lengths around 22, and log-uniform words, of which a few are very common.
std::string bag_rows() {
  std::mt19937 engine(1);
  std::lognormal_distribution<double> length(std::log(22), 0.6);
  std::uniform_real_distribution<double> log_word(0, 20);
  std::string rows = "label,text\n";
  for (int row = 0; row < kBatch * kBatchesInEpoch; ++row) {
    rows += fmt::format("{},", engine() % 45);
    for (auto left = std::clamp(std::lround(length(engine)), 1L, 256L); left > 0; --left) {
      rows += fmt::format("{} ", std::lround(std::exp2(log_word(engine))));
    }
    rows += '\n';
  }
  return rows;
}

/// The step that `trainer` takes, from picking the examples to the update.
void bag_step(benchmark::State& state, const job::CompileMode& compile_mode) {
  const TemporaryDirectory scratch;
  local_file_system().write_synced(scratch / "rows.csv", bag_rows());
  const config::LoadedJob config =
      config::parse_job(kBagJob, "bag", {"data.train=" + scratch / "rows.csv"});
  const data::Corpus corpus(config, data::Cache(scratch / "cache"), 1);
  const data::Summary summary = corpus.summary();
  const data::Dataset rows = corpus.encode(summary).train;
  const job::Hardware hardware;
  cpu::set_thread_count(static_cast<int>(state.range(0)));
  job::TrainStep learner(config, summary, rows, hardware, compile_mode);
  const size_t resting_bytes = memory_use(Device::kCpu).live_bytes;

  reset_peak_memory(Device::kCpu);
  float loss = 0;
  for (int step = 0; step < 2 * kBatchesInEpoch; ++step) loss = learner.step(solo_group()).loss;
  while (state.KeepRunning()) learner.step(solo_group());
  state.counters["loss_at_64"] = loss;
  state.counters["peak_MB"] = static_cast<double>(memory_use(Device::kCpu).peak_bytes) / 1e6;
  state.counters["step_MB"] = state.counters["peak_MB"] - static_cast<double>(resting_bytes) / 1e6;
}

struct PassThrough final : nn::LayerOf<PassThrough> {
  PassThrough() : LayerOf("pass_through") {}
  [[gnu::noinline]] Tensors forward(const Tensors& inputs) override { return inputs; }
};

enum class Call { kForwardAlone, kQuickPath, kWithHook };

void layer_call(benchmark::State& state, Call call) {
  PassThrough layer;
  if (call == Call::kWithHook) layer.add_pre_hook([](auto&&...) { return std::nullopt; });
  const Tensors inputs = {Tensor::scalar(1, Device::kCpu)};
  while (state.KeepRunning()) {
    benchmark::DoNotOptimize(call == Call::kForwardAlone ? layer.forward(inputs) : layer(inputs));
  }
}

void by_threads(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgName("threads")->Arg(1)->Arg(2)->UseRealTime()->Iterations(500)->Unit(
      benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(bag_step, eager, job::CompileMode())->Apply(by_threads);
BENCHMARK_CAPTURE(bag_step, static, job::CompileMode(compile::Options()))->Apply(by_threads);
BENCHMARK_CAPTURE(layer_call, forward_alone, Call::kForwardAlone);
BENCHMARK_CAPTURE(layer_call, quick_path, Call::kQuickPath);
BENCHMARK_CAPTURE(layer_call, with_hook, Call::kWithHook);

}  // namespace
}  // namespace lockstep
