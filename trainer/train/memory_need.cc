#include "trainer/train/memory_need.h"

#include <algorithm>

#include "base/memory_limits.h"
#include "base/text.h"
#include "config/tables.h"
#include "config/transformer.h"
#include "trainer/compile/executable.h"
#include "trainer/compile/passes.h"
#include "trainer/compile/trace.h"
#include "trainer/graph/grad.h"
#include "trainer/kernels/random.h"
#include "trainer/model/carried_state.h"
#include "trainer/model/objective.h"
#include "trainer/optim/groups.h"
#include "trainer/optim/optimizer.h"
#include "trainer/tensor/gpu_runtime.h"
#include "trainer/train/row_exchange.h"
#include "trainer/train/row_history.h"

namespace lockstep::job {
namespace {

Network undrawn_network(const config::LoadedJob& config, const data::Summary& summary,
                        const data::Batch& empty_batch) {
  const UndrawnWeights undrawn;
  return {config, summary, empty_batch, {.is_outline = true}};
}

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

/// What a rank's lanes ask for, and about as much that it serves.
size_t fetched_bytes(const Network& model, const data::Batch& lane, int64_t lanes) {
  size_t bytes = 0;
  for (const ShardedTable& table : model.sharded_tables())
    bytes += count_distinct_ids(table, lane) * table.weight.spec().row_bytes();
  return (2 * lanes + 1) * bytes;
}

/// Of the first lane, in the largest of the first few batches.
size_t working_bytes(const config::Job& job, Network& model, const data::Feed& feed, int ranks) {
  const compile::Function step = [&](const Tensors& inputs) {
    const ContextScope precision(context_with(precision_of(job.train())));
    const Tensors variables = model.with_fetched_rows(nn::tensors_of(model.parameters()), inputs);
    Tensors dense;
    const auto loss = [&] { return model.losses(inputs)[0]; };
    for (const Gradient& gradient : grad(loss, variables).gradients) {
      if (gradient.dense.defined()) dense.push_back(gradient.dense);
    }
    return dense;
  };
  // A step that is meant for a GPU may take a CPU minutes, and more memory than this host has.
  const bool is_costly = !config::transformer_layers(job.model()).empty();
  const int lanes = std::max(job.train().lanes(), ranks);
  constexpr int kBatchesTried = 3;
  const size_t held = memory_use(Device::kCpu).live_bytes;
  size_t most = 0;
  data::Position position;
  for (int i = 0; i < kBatchesTried; ++i, position = feed.pace().after_batch(position)) {
    const Range rows = share_of(feed.row_count(position), 0, lanes);
    const data::Batch batch = feed.batch(position, rows, Device::kCpu);
    const CarriedState carried(job.train().batch_size(), model.carried_widths(), Device::kCpu);
    const Tensors inputs = batch.with_targets(model.with_blank_rows(carried.inputs_for(batch, 0)));
    model.seek({job.seed(), 1, 0});
    const std::optional<size_t> planned = is_costly ? planned_bytes(step, inputs) : std::nullopt;
    size_t bytes = planned ? *planned : measured_bytes(step, inputs) - held;
    if (job.train().shard() == config::Train::TABLES)
      bytes += fetched_bytes(model, batch, (lanes + ranks - 1) / ranks);
    most = std::max(most, bytes);
  }
  return most;
}

/// The bytes of the state that the rank with the most shards holds.
class StateSize {
 public:
  StateSize(const config::Job& job, const ModelOutline& outline, int ranks)
      : has_best_(!config::best_metrics(job).empty()), ranks_(ranks) {
    const size_t moments = optim::Optimizer::moment_count(job.optimizer());
    for (const auto& [key, tensor, trainable] : outline.parameters) {
      const ShardedTable* table = outline.model.sharded_table_of(key);
      const bool is_split = table != nullptr && job.train().shard() == config::Train::TABLES;
      int64_t rows = table != nullptr ? table->split.rows : tensor.rows();
      if (is_split) rows = table->split.first_place((table->split.shards + ranks - 1) / ranks);
      most_rows_ = std::max(most_rows_, rows);

      Bytes& bytes = is_split ? own_ : common_;
      const size_t weight = rows * tensor.spec().row_bytes();
      bytes.weights += weight;
      if (optim::group_of(job.optimizer(), key).frozen()) continue;
      bytes.trained += weight;
      bytes.moments += moments * weight;
      if (job.optimizer().has_ema_decay()) bytes.average += weight + rows * sizeof(int64_t);
    }
  }

  /// What a rank holds from its first step to its last.
  size_t lasting() const { return common_.lasting() + own_.lasting(); }
  size_t unsharded() const { return common_.lasting(); }
  int64_t most_rows() const { return most_rows_; }

  std::vector<MemoryNeed> needs(Device device, size_t working) const {
    // On a CPU, only the rows of a shard that change meanwhile are copied.
    const auto copy_of = [&](size_t own) {
      return device == Device::kCpu ? own / RowHistory::kMemoryRatio : own;
    };
    const size_t best = has_best_ ? common_.weights : 0;
    const size_t own_best = has_best_ ? copy_of(own_.weights) : 0;
    const size_t own_saved = copy_of(own_.lasting()) + (device == Device::kCpu ? 0 : own_best);
    std::vector<MemoryNeed> needs = {
        {"weights", common_.weights + own_.weights},
        {"optimizer state", common_.moments + own_.moments},
        {"averaged weights, and their copy for an evaluation", 2 * common_.average + own_.average},
        {"activations and gradients of a step", working},
        {"best weights, on the host", best + own_best, true},
        {"weights to fall back on, on the host",
         has_best_ ? 0 : common_.trained + copy_of(own_.trained), true},
        {"a checkpoint that is saved while training goes on, on the host",
         (common_.lasting() + best) / ranks_ + own_saved, true}};
    std::erase_if(needs, [](const MemoryNeed& need) { return need.bytes == 0; });
    return needs;
  }

 private:
  struct Bytes {
    size_t weights = 0;
    size_t trained = 0;
    size_t moments = 0;
    size_t average = 0;

    size_t lasting() const { return weights + moments + average; }
  };

  bool has_best_;
  int ranks_;
  /// Of what all ranks hold, and of this one's shards.
  Bytes common_;
  Bytes own_;
  int64_t most_rows_ = 0;
};

/// With the copies that it may make, and room for a step.
bool fits_well(const StateSize& size, const Capacity& capacity) {
  constexpr size_t kLeastRoom = 32 << 20;
  size_t total = 0;
  for (const MemoryNeed& need : size.needs(capacity.device, size.lasting() / 16 + kLeastRoom)) {
    if (capacity.device == Device::kCpu || !need.is_on_host) total += need.bytes;
  }
  return total <= capacity.bytes && size.most_rows() <= INT32_MAX;
}

std::string advise_on_ranks(config::Job job, const ModelOutline& outline,
                            const Capacity& capacity) {
  const bool was_sharded = job.train().shard() == config::Train::TABLES;
  job.mutable_train()->set_shard(config::Train::TABLES);
  const std::vector<ShardedTable>& tables = outline.model.sharded_tables();
  const int64_t most_ranks = tables.empty() ? 0 : tables[0].split.shards;
  for (int ranks = 1; ranks <= most_ranks; ++ranks) {
    if (!fits_well(StateSize(job, outline, ranks), capacity)) continue;
    const bool lacks_lanes = job.train().has_lanes() && job.train().lanes() < ranks;
    std::string advice = fmt::format("{} ranks with as much memory each would do", ranks);
    if (!was_sharded) advice += ", with train.shard: TABLES";
    if (lacks_lanes) advice += ", given as many train.lanes";
    if (capacity.sharers == 0) return advice;
    return fmt::format("{}. That takes {} such hosts, since more ranks on one would get less each",
                       advice, (ranks + capacity.sharers - 1) / capacity.sharers);
  }
  const StateSize least(job, outline, static_cast<int>(std::max<int64_t>(most_ranks, 1)));
  if (least.unsharded() > least.lasting() / 2) {
    return fmt::format(
        "No number of such ranks would do: only the tables of embeddings can be sharded, and each "
        "rank holds the other {}",
        format_bytes(least.unsharded()));
  }
  return fmt::format(
      "No number of such ranks would do: at most {} can share its tables, and each would hold {}",
      most_ranks, format_bytes(least.lasting()));
}

}  // namespace

ModelOutline::ModelOutline(const config::LoadedJob& config, const data::Summary& summary)
    : empty_batch(
          config.job.data().has_next_token()
              ? data::batch_of_runs({}, Device::kCpu)
              : data::batch_of_records(config.job, data::Classes::of(summary), {}, Device::kCpu)),
      model(undrawn_network(config, summary, empty_batch)),
      parameters(model.parameters()),
      frozen(optim::freeze_groups(config, model)) {}

std::vector<MemoryNeed> estimate_memory(const config::Job& job, ModelOutline& outline,
                                        const data::Feed& feed, Device device, int ranks) {
  return StateSize(job, outline, ranks)
      .needs(device, working_bytes(job, outline.model, feed, ranks));
}

Capacity find_capacity(comm::World& world, Device device) {
  if (device != Device::kCpu) return {device, gpu::free_bytes(), "the GPU's free memory"};
  const std::vector<MemoryLimit> limits = find_memory_limits();
  std::vector<std::string> scopes;
  for (const MemoryLimit& limit : limits) scopes.push_back(limit.scope);
  const std::vector<std::string> all_scopes = world.exchange(join(scopes, ","));

  Capacity least{device, UINT64_MAX};
  for (const MemoryLimit& limit : limits) {
    const int64_t sharers = std::max<int64_t>(
        1, std::ranges::count_if(world.local_ranks(), [&](int rank) {
          return std::ranges::count(split_list(all_scopes[rank]), limit.scope) > 0;
        }));
    if (limit.bytes / sharers >= least.bytes) continue;
    least.bytes = limit.bytes / sharers;
    least.sharers = limit.scope.empty() ? 0 : sharers;
    least.cause = limit.cause + (sharers > 1 ? fmt::format(", which {} ranks share", sharers) : "");
  }
  return least;
}

std::optional<std::string> find_lack_of_memory(const config::Job& job, const ModelOutline& outline,
                                               const Capacity& capacity, int ranks) {
  const StateSize size(job, outline, ranks);
  std::string lack;
  Capacity advised = capacity;
  if (size.lasting() > capacity.bytes) {
    lack = fmt::format("its weights and optimizer state take {} on {}, which has room for {} ({})",
                       format_bytes(size.lasting()), ranks == 1 ? "the one rank" : "a rank",
                       format_bytes(capacity.bytes), capacity.cause);
  } else if (size.most_rows() > INT32_MAX) {
    lack = fmt::format("a rank would hold {} rows of one table, and can hold {}", size.most_rows(),
                       INT32_MAX);
    advised.sharers = 0;  // More ranks on this host do help.
  } else {
    return std::nullopt;
  }
  return fmt::format("the model does not fit: {}. {}", lack,
                     advise_on_ranks(job, outline, advised));
}

}  // namespace lockstep::job
