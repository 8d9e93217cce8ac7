#include "trainer/job/memory_estimate.h"

#include <algorithm>

#include "trainer/graph/grad.h"
#include "trainer/job/carried_state.h"
#include "trainer/job/objective.h"
#include "trainer/ops/rows.h"
#include "trainer/ops/sparse_rows.h"
#include "trainer/optim/optimizer.h"

namespace lockstep::job {
namespace {

void run_first_piece(const config::Job& job, Model& model, const data::Feed& feed,
                     data::Position position, int64_t pieces) {
  const data::Batch batch =
      feed.batch(position, data::share_of(feed.row_count(position), 0, pieces), Device::kCpu);
  const CarriedState carried(job.train().batch_size(), model.carried_widths(), Device::kCpu);
  const Tensors parameters = nn::tensors_of(model.parameters());
  const auto loss = [&] {
    const Tensor output = model(carried.inputs_for(batch, 0))[0];
    return sum_rows(losses_of(config::task_of(job), output, batch.labels));
  };
  model.seek({job.seed(), 1, 0});
  grad(loss, parameters,
       [&](size_t i, Gradient& gradient) { gradient = consolidate(gradient, parameters[i]); });
}

size_t working_bytes(const config::Job& job, Model& model, const data::Feed& feed, int ranks) {
  constexpr int kBatchesTried = 3;
  const size_t held = memory_use(Device::kCpu).live_bytes;
  reset_peak_memory(Device::kCpu);
  data::Position position;
  for (int batch = 0; batch < kBatchesTried; ++batch) {
    run_first_piece(job, model, feed, position, std::max(job.train().lanes(), ranks));
    position = feed.pace().after_batch(position);
  }
  return memory_use(Device::kCpu).peak_bytes - held;
}

}  // namespace

std::vector<MemoryNeed> estimate_memory(const config::Job& job, Model& model,
                                        const data::Feed& feed, int ranks) {
  size_t weights = 0;
  for (const nn::KeyedTensor& entry : model.parameters()) weights += entry.tensor.bytes().size();
  const size_t moments = optim::Optimizer::moment_count(job.optimizer()) * weights;
  const size_t average = job.optimizer().has_ema_decay() ? weights : 0;
  const size_t best = config::best_metrics(job).empty() ? 0 : weights;
  std::vector<MemoryNeed> needs = {
      {"weights", weights},
      {"optimizer state", moments},
      {"averaged weights, and their copy for an evaluation", 2 * average},
      {"activations and gradients of a step", working_bytes(job, model, feed, ranks)},
      {best > 0 ? "best weights, on the host" : "weights to fall back on, on the host", weights},
      {"a checkpoint that is saved while training goes on, on the host",
       (weights + moments + average + best) / ranks}};
  std::erase_if(needs, [](const MemoryNeed& need) { return need.bytes == 0; });
  return needs;
}

}  // namespace lockstep::job
