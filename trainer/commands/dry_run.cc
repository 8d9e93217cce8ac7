#include "trainer/commands/dry_run.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/log.h"
#include "base/output.h"
#include "base/run_directory.h"
#include "base/temporary_directory.h"
#include "base/text.h"
#include "comm/cores.h"
#include "comm/gpus.h"
#include "config/validate.h"
#include "trainer/data/corpus.h"
#include "trainer/job/carried_state.h"
#include "trainer/job/execution.h"
#include "trainer/job/inference_graph.h"
#include "trainer/job/learnability.h"
#include "trainer/job/memory_estimate.h"
#include "trainer/job/numerics.h"
#include "trainer/job/overview.h"
#include "trainer/job/preparation.h"
#include "trainer/job/starting_point.h"
#include "trainer/ops/random.h"
#include "trainer/optim/optimizer.h"
#include "trainer/tensor/parallel.h"

namespace lockstep::commands {
namespace {

using Table = std::vector<std::vector<std::string>>;

/// Rows are of one length. The last column holds figures, and is set to the right.
std::string format_table(const Table& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i + 1 < row.size(); ++i) line += fmt::format("{:<{}}  ", row[i], widths[i]);
    line += fmt::format("{:>{}}", row.back(), widths.back());
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

/// Such as "[tokens, 64]", for a tensor that was made of `batch`.
std::string describe_shape(const Spec& spec, const config::Job& job, const data::Batch& batch) {
  std::vector<std::string> dimensions = {"columns"};
  for (int i = 0; i < job.data().feature_size(); ++i) {
    if (spec.rows != batch.features[i].spec().rows) continue;
    dimensions[0] = job.data().feature(i).has_text() ? "tokens" : "ids";
  }
  if (spec.rows == batch.labels.spec().rows) dimensions[0] = job::unit_of(job);
  for (const int64_t size : spec.row_shape) dimensions.push_back(std::to_string(size));
  return fmt::format("[{}]", join(dimensions));
}

Table list_layers(const config::Job& job, const job::Model& model, const data::Batch& batch) {
  Table rows = {{"layer", "reads", "shape", "parameters"}};
  for (int i = 0; const config::Feature& feature : job.data().feature()) {
    rows.push_back(
        {feature.name(), "the data", describe_shape(batch.features[i++].spec(), job, batch), ""});
  }
  for (int i = 0; const std::string& name : config::layer_names(job.model())) {
    rows.push_back({name, join(config::layer_inputs(job, i)),
                    describe_shape(model.output_specs()[i], job, batch), ""});
    ++i;
    for (const auto& [key, tensor, trainable] : model.parameters()) {
      if (!key.starts_with(name + '.')) continue;
      rows.push_back({"  " + key.substr(name.size()), "", format_shape(tensor.shape()),
                      std::to_string(tensor.size())});
    }
  }
  return rows;
}

Table list_memory(const std::vector<job::MemoryNeed>& needs, int ranks) {
  Table rows = {
      {ranks == 1 ? "memory" : fmt::format("memory of each of {} ranks", ranks), "about"}};
  size_t total = 0;
  for (const auto& [purpose, bytes] : needs) {
    rows.push_back({purpose, format_bytes(bytes)});
    total += bytes;
  }
  rows.push_back({"total", format_bytes(total)});
  return rows;
}

void check_run_directory(const RunDirectory& run) {
  FileSystem& files = local_file_system();
  try {
    std::string nearest = run.path();
    while (!files.exists(nearest)) nearest = parent_path(nearest);
    if (files.kind(nearest) != FileSystem::Kind::kDirectory)
      throw InputError("{} is a file", nearest);
    if (::access(nearest.c_str(), W_OK) != 0)
      throw InputError("{}: {}", nearest, describe_errno(errno));
    run.refuse_if_foreign(files);
  } catch (const Error& error) {
    throw InputError("cannot use {} as the run directory: {}", run.path(), error.what());
  }
}

/// The job finds this out as it restores its state, which a dry run does not build.
void refuse_model_that_lacks_state(const checkpoint::Start& start, const config::Job& job) {
  const checkpoint::Reader stored(local_file_system(), start.path);
  const bool has_last_weights = start.manifest.metrics_step() == start.manifest.progress().step() &&
                                !start.manifest.config().optimizer().has_ema_decay();
  const bool has_all = has_last_weights && optim::Optimizer::moment_count(job.optimizer()) == 0;
  if (!stored.is_model() || has_all) return;
  throw InputError(
      "{} is a model, and lacks {}. To go on, a run needs a checkpoint; to start again, use "
      "another --run_dir",
      start.path, has_last_weights ? "the optimizer's state" : "the last weights");
}

std::string describe_start(const config::Invocation& invocation, const data::Pace& pace,
                           const checkpoint::Start& start) {
  using Source = checkpoint::Start::Source;
  if (start.source == Source::kNothing) return "start " + invocation.options.run_dir;
  if (start.rolls_back()) return "roll back to " + start.path;
  const config::Job& job = invocation.config.job;
  const checkpoint::Progress& done = start.manifest.progress();
  const bool is_finished =
      pace.steps_left({done.epochs_done(), done.examples_done()}, job.train().epochs()) <= 0 ||
      (job.train().has_patience() &&
       start.manifest.best().evaluations_since() >= job.train().patience());
  const bool needs_weights_alone = is_finished && start.source == Source::kOwnModel;
  if (!needs_weights_alone) refuse_model_that_lacks_state(start, job);
  return (is_finished ? "find no step left after " : "resume from ") + start.path;
}

/// Engines are for one kind of device. The host of a dry run need not have that of the job.
Device intended_device(config::DeviceChoice choice) {
  const bool is_gpu = choice == config::DeviceChoice::kCuda ||
                      (choice == config::DeviceChoice::kAuto && !comm::find_gpus().gpus.empty());
  return is_gpu ? Device::kCuda : Device::kCpu;
}

std::string report_on(config::Invocation& invocation, int ranks) {
  const config::LoadedJob& config = invocation.config;
  const config::Job& job = config.job;
  config::check_lanes(config, ranks);
  check_run_directory(RunDirectory(invocation.options.run_dir));
  const TemporaryDirectory scratch;
  const checkpoint::StartRequest request = job::start_request(invocation);
  std::unique_ptr<data::Corpus> corpus;
  data::Summary summary;
  const auto prepare = [&](const checkpoint::Start& plan) {
    job::inherit_from(plan, request, invocation.config);
    corpus = std::make_unique<data::Corpus>(config, job::cache_of(config, scratch.path()),
                                            cpu::thread_count());
    summary = corpus->summary();
  };
  const auto load = [&](const checkpoint::Start& plan, const checkpoint::Reader& stored) {
    summary = job::check_start(plan, stored, invocation, summary).summary;
    stored.verify();
    job::warn_of_other_numerics(stored.manifest(), job::numerics_of_build());
  };
  const checkpoint::Start start =
      checkpoint::load_start(solo_group(), local_file_system(), request, prepare, load);
  for (const auto& [path, cause] : start.skipped) {
    log::warn("a damaged checkpoint would be skipped: {}", cause);
  }
  const data::Splits rows = corpus->encode(summary);
  const std::unique_ptr<data::Feed> feed = data::Feed::of(job, rows.train);
  const data::Batch empty_batch = feed->batch({}, {}, Device::kCpu);
  const UndrawnWeights undrawn;
  job::Model model(config, summary, empty_batch);
  if (start.source == checkpoint::Start::Source::kNothing) {
    job::check_can_learn(config, summary);
    const job::CarriedState carried(job.train().batch_size(), model.carried_widths(), Device::kCpu);
    job::check_can_be_saved(model, carried.inputs_for(empty_batch, 0));
    model.set_training(true);
  }

  const int64_t steps = feed->pace().steps_left({}, job.train().epochs());
  job::warn_of_slow_settings(job, Device::kCpu);
  return fmt::format(
      "{}\n{} validation rows; {} steps in {} epochs\n\n{}\n{}\nWithout --dry_run this would {}.\n",
      job::describe_job(job, summary, model), rows.valid ? rows.valid->size() : 0, steps,
      job.train().epochs(), format_table(list_layers(job, model, empty_batch)),
      format_table(list_memory(job::estimate_memory(job, model, *feed, ranks), ranks)),
      describe_start(invocation, feed->pace(), start));
}

}  // namespace

void dry_run(comm::World& world, config::Invocation invocation) {
  config::RunOptions& options = invocation.options;
  cpu::set_thread_count(options.threads.value_or(comm::share_of_cores(world)));
  options.graph.dump_directory.clear();
  job::Execution::of(world, invocation, intended_device(options.device));
  world.on_leader([&] { write_output(report_on(invocation, world.size())); });
}

}  // namespace lockstep::commands
