#include "trainer/report/job_summary.h"
#include <algorithm>
#include "base/log.h"
#include "config/task.h"
#include "config/tokens.h"
#include "config/transformer.h"
#include "trainer/compile/executable.h"
#include "trainer/compile/passes.h"
#include "trainer/compile/trace.h"
#include "trainer/graph/grad.h"
#include "trainer/kernels/gemm.h"
#include "trainer/model/carried_state.h"
#include "trainer/model/objective.h"
#include "trainer/ops/embedding.h"
#include "trainer/optim/optimizer.h"

namespace lockstep::job {
namespace {

std::string describe_labels(config::Task task, const data::Summary& summary) {
  switch (task) {
    case config::Task::kTagging: return fmt::format("{} tags", summary.label_size());
    case config::Task::kMultiLabel:
    case config::Task::kClasses: return fmt::format("{} labels", summary.label_size());
    case config::Task::kBinary: return fmt::format("positive label {:?}", summary.label(1));
    case config::Task::kRegression: return "numeric labels";
    case config::Task::kNextToken:
      return fmt::format("{} tokens of {} kinds", summary.tokens(), class_count(task, summary));
  }
  return "";
}

int64_t elements_in(const nn::State& weights) {
  int64_t count = 0;
  for (const nn::KeyedTensor& entry : weights) count += entry.tensor.size();
  return count;
}

}  // namespace

std::string_view unit_of(const config::Job& job) {
  return job.data().has_next_token() ? "tokens" : "examples";
}

std::string describe_job(const config::Job& job, const data::Summary& summary,
                         const nn::Layer& model, const nn::State& frozen) {
  // The rows of such a stream are pieces of our own making.
  const bool has_rows = !config::streams_whole_files(job.data());
  return fmt::format("{}: {}{}, {} parameters{}", job.name(),
                     has_rows ? fmt::format("{} examples, ", summary.examples()) : "",
                     describe_labels(config::task_of(job), summary),
                     elements_in(model.parameters()) + elements_in(frozen),
                     frozen.empty() ? "" : fmt::format(" ({} frozen)", elements_in(frozen)));
}

void warn_of_slow_settings(const config::Job& job, Device device) {
  if (job.train().precision() == config::Train::BF16 && device == Device::kCpu &&
      !cpu::has_bf16_instructions()) {
    log::warn("this CPU has no BF16 instructions, so train.precision: BF16 is slower than FP32");
  }
}

namespace {

/// What a static graph of `step` needs at once, found without running it. Empty if there is none.
std::optional<size_t> planned_bytes(const compile::Function& step, const Tensors& inputs) {
  const compile::Trace traced = compile::trace(step, inputs);
  if (!traced.program) return std::nullopt;
  const compile::Program program = compile::run_default_passes(*traced.program);
  const compile::Replay replay(program, compile::InputLayout(specs_of(inputs)).capacities(), true);
  return replay.memory_plan().bytes;
}

size_t measured_bytes(const compile::Function& step, const Tensors& inputs) {
  reset_peak_memory(Device::kCpu);
  step(inputs);
  return memory_use(Device::kCpu).peak_bytes;
}

/// Of the first lane, in the largest of the first few batches.
size_t working_bytes(const config::Job& job, Network& model, const data::Feed& feed, int ranks) {
  const compile::Function step = [&](const Tensors& inputs) {
    const ContextScope precision(context_with(precision_of(job.train())));
    Tensors dense;
    const auto loss = [&] { return model.losses(inputs)[0]; };
    for (const Gradient& gradient : grad(loss, nn::tensors_of(model.parameters())).gradients) {
      if (gradient.dense.defined()) dense.push_back(gradient.dense);
    }
    return dense;
  };
  // A step that is meant for a GPU may take a CPU minutes, and more memory than this host has.
  const bool is_costly = !config::transformer_layers(job.model()).empty();
  constexpr int kBatchesTried = 3;
  const size_t held = memory_use(Device::kCpu).live_bytes;
  size_t most = 0;
  data::Position position;
  for (int i = 0; i < kBatchesTried; ++i, position = feed.pace().after_batch(position)) {
    const Range rows = share_of(feed.row_count(position), 0, std::max(job.train().lanes(), ranks));
    const data::Batch batch = feed.batch(position, rows, Device::kCpu);
    const CarriedState carried(job.train().batch_size(), model.carried_widths(), Device::kCpu);
    const Tensors inputs = batch.with_targets(carried.inputs_for(batch, 0));
    model.seek({job.seed(), 1, 0});
    const std::optional<size_t> planned = is_costly ? planned_bytes(step, inputs) : std::nullopt;
    most = std::max(most, planned ? *planned : measured_bytes(step, inputs) - held);
  }
  return most;
}

}  // namespace

std::vector<MemoryNeed> estimate_memory(const config::Job& job, Network& model,
                                        const nn::State& frozen, const data::Feed& feed,
                                        int ranks) {
  const size_t trained = elements_in(model.parameters()) * sizeof(float);
  const size_t weights = trained + elements_in(frozen) * sizeof(float);
  const size_t moments = optim::Optimizer::moment_count(job.optimizer()) * trained;
  const size_t average = job.optimizer().has_ema_decay() ? trained : 0;
  const size_t best = config::best_metrics(job).empty() ? 0 : weights;
  std::vector<MemoryNeed> needs = {
      {"weights", weights},
      {"optimizer state", moments},
      {"averaged weights, and their copy for an evaluation", 2 * average},
      {"activations and gradients of a step", working_bytes(job, model, feed, ranks)},
      {"best weights, on the host", best},
      {"weights to fall back on, on the host", best > 0 ? 0 : trained},
      {"a checkpoint that is saved while training goes on, on the host",
       (weights + moments + average + best) / ranks}};
  std::erase_if(needs, [](const MemoryNeed& need) { return need.bytes == 0; });
  return needs;
}

}  // namespace lockstep::job
