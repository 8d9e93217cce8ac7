#include "trainer/train/startup.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/privacy.h"
#include "base/process.h"
#include "base/text.h"
#include "checkpoint/directories.h"
#include "checkpoint/huggingface/pretrained.h"
#include "checkpoint/origin.h"
#include "checkpoint/start.h"
#include "config/reflection.h"
#include "config/transformer.h"
#include "config/validate.h"
#include "run/progress.h"
#include "trainer/data/formats/byte_reader.h"
#include "trainer/kernels/parallel.h"
#include "trainer/model/inference_graph.h"
#include "trainer/model/learnability.h"
#include "trainer/model/pretrained.h"
#include "trainer/report/job_summary.h"
#include "trainer/report/run_record.h"
#include "trainer/train/memory_need.h"
#include "trainer/train/warm_start.h"

namespace lockstep::job {
namespace {

using Paths = std::vector<std::string>;

void make_cache_dir(const config::LoadedJob& config) {
  try {
    local_file_system().make_directories(config.job.data().cache_dir());
  } catch (const RuntimeError& error) {
    throw config.origins.error("data.cache_dir", error.what());
  }
}

// What these two cannot find is not read either. If the job needs it, it says so later.

Paths data_files(const config::Data& settings) {
  Paths files;
  for (const std::string& path : {settings.train(), settings.valid()}) {
    try {
      if (!path.empty()) std::ranges::copy(data::part_files(path), std::back_inserter(files));
    } catch (const InputError&) {
      continue;
    }
  }
  return files;
}

std::string newest_checkpoint(const std::string& path) {
  try {
    return path.empty() ? "" : checkpoint::locate(local_file_system(), path).back();
  } catch (const Error&) {
    return "";
  }
}

/// Throws on all ranks unless all have the same `hash`, which is of their `what`. Collective.
void check_same(comm::World& world, std::string_view what, uint64_t hash) {
  const std::vector<std::string> hashes = world.exchange(std::to_string(hash));
  for (int rank = 1; rank < world.size(); ++rank) {
    if (hashes[rank] == hashes[0]) continue;
    throw SharedError(InputError("rank {} on {} and rank 0 on {} have different {}", rank,
                                 world.hosts()[rank], world.hosts()[0], what));
  }
}

/// Throws on all ranks unless all have the same build, config and data. Hosts may each hold a copy
/// of those, and replicas that differed would drift apart unnoticed. Collective.
void check_ranks_agree(comm::World& world, const config::Job& job, const data::Summary& summary) {
  config::Job without_paths = job;
  without_paths.mutable_data()->clear_train();
  without_paths.mutable_data()->clear_valid();
  without_paths.mutable_data()->clear_cache_dir();
  check_same(world, "builds of Lockstep", hash(build_id()));
  check_same(world, "configs", hash(without_paths.SerializeAsString()));
  check_same(world, "data", hash(summary.SerializeAsString()));
}

/// Lists the values that `after` has and `before` leaves to a different default.
void list_inherited(const config::Message& before, const config::Message& after,
                    const std::string& parent, std::vector<std::string>& settings) {
  for (const config::FieldDescriptor* field : config::fields_of(*after.GetDescriptor())) {
    for (const int index : config::set_indices(after, *field)) {
      const std::string path = config::field_path(parent, *field, index);
      if (config::is_message(*field)) {
        list_inherited(config::child(before, *field, index), config::child(after, *field, index),
                       path, settings);
      } else if (const std::string value = config::value_text(after, *field, index);
                 value != config::value_text(before, *field, index)) {
        settings.push_back(path + '=' + value);
      }
    }
  }
}

/// The checkpoint to start from may be older than a larger `keep`, as in a rollback.
void inherit_retention(const RunDirectory& run, config::Job& job) {
  config::Job latest;
  try {
    latest = config::parse_job(config::read_config(run.config()), run.config()).job;
  } catch (const InputError&) {
    return;  // Checkpoints may have been copied without it.
  }
  config::Checkpoint retention;
  if (latest.checkpoint().has_keep()) retention.set_keep(latest.checkpoint().keep());
  if (latest.checkpoint().has_keep_every())
    retention.set_keep_every(latest.checkpoint().keep_every());
  retention.MergeFrom(job.checkpoint());
  if (latest.has_checkpoint()) *job.mutable_checkpoint() = retention;
}

void refuse_new_pretrained_layers(const checkpoint::Start& start, const config::LoadedJob& config) {
  for (const int layer : config::transformer_layers(config.job.model())) {
    if (config::has_shape(config.job.model().layer(layer).transformer())) continue;
    throw config.origins.error(
        fmt::format("model.layer[{}]", layer),
        fmt::format("{} has no such transformer, and `pretrained` acts only before step 1. To "
                    "start again, use another --run_dir",
                    start.path));
  }
}

}  // namespace

void keep_outputs_private(const config::Invocation& invocation) {
  const config::Data& settings = invocation.config.job.data();
  // First, since other users may share the folder itself.
  if (settings.has_cache_dir()) make_cache_dir(invocation.config);
  const RunDirectory run(invocation.options.run_dir);
  // Any folder of a run may be a link to other storage.
  Paths places = {run.path(), run.checkpoints(), run.logs(), run.tensorboard()};
  keep_as_private_as({run.status(), run.model(), newest_checkpoint(run.checkpoints())},
                     {run.path()});
  keep_as_private_as({newest_checkpoint(invocation.options.resume_from)}, places);
  keep_as_private_as({newest_checkpoint(invocation.config.job.model().init_from())}, places);
  keep_as_private_as(huggingface::pretrained_folders(invocation.config.job), places);
  places.push_back(settings.has_cache_dir() ? settings.cache_dir() : run.cache());
  places.push_back(invocation.options.graph.dump_directory);
  keep_as_private_as(data_files(settings), places);
}

void withhold_earlier_outputs(const RunDirectory& run) {
  if (withheld_permissions() == 0) return;
  FileSystem& files = local_file_system();
  for (const std::string& path : run.own_entries(files)) withhold(path);
  // What was set aside has a suffix, and checkpoints may be behind a link, among other things.
  for (const std::string& stem : {run.model() + '.', join_path(run.path(), "curves."),
                                  join_path(run.checkpoints(), "step-")}) {
    const std::string folder = parent_path(stem);
    if (files.kind(folder) != FileSystem::Kind::kDirectory) continue;
    for (const std::string& name : files.list(folder)) {
      const std::string path = join_path(folder, name);
      if (name.starts_with(base_name(stem)) && files.kind(path) == FileSystem::Kind::kDirectory)
        withhold(path);
    }
  }
}

data::Cache cache_of(const config::LoadedJob& config, const std::string& fallback) {
  const config::Data& settings = config.job.data();
  if (!settings.has_cache_dir()) return data::Cache(fallback);
  make_cache_dir(config);
  const std::string& shared = settings.cache_dir();
  const bool needs_own_folder = (withheld_permissions() & S_IRGRP) != 0 &&
                                ::access(shared.c_str(), W_OK) == 0 &&
                                is_more_private(data_files(settings), {shared});
  return needs_own_folder ? data::Cache(shared).private_part() : data::Cache(shared);
}

checkpoint::StartRequest start_request(const config::Invocation& invocation) {
  return {RunDirectory(invocation.options.run_dir), invocation.options.resume_from,
          invocation.config.job};
}

void inherit_from(const checkpoint::Start& start, const checkpoint::StartRequest& request,
                  config::LoadedJob& config) {
  config.job = request.job;
  if (start.source == checkpoint::Start::Source::kNothing) {
    huggingface::complete_from_folders(config);
    config::cut_texts_to_positions(config.job);
  } else {
    const config::Job& stored = checkpoint::run_config(start.manifest);
    config::complete_as_stored(stored, config.job);
    refuse_new_pretrained_layers(start, config);
    const config::Job given = config.job;
    if (start.source == checkpoint::Start::Source::kOwnCheckpoint) {
      inherit_retention(request.run, config.job);
    }
    config::inherit_settings(stored, config.job);
    std::vector<std::string> settings;
    list_inherited(given, config.job, "", settings);
    if (!settings.empty()) log::info("as in {}: {}", start.path, join(settings));
  }
  config::validate(config.job, config.origins);
}

Resumption check_start(const checkpoint::Start& start, const checkpoint::Reader& stored,
                       const config::Invocation& invocation, const data::Summary& current) {
  Resumption resumption = check_resumable(stored, invocation, current);
  if (start.is_past_rollback && resumption.changes.any()) {
    throw InputError(
        "the run has been rolled back to {} before, and the data has changed since. To go on from "
        "{}, leave --resume_from out; to start from the earlier step, use another --run_dir",
        invocation.options.resume_from, stored.path());
  }
  return resumption;
}

StartingPoint find_starting_point(comm::World& world, config::Invocation& invocation,
                                  const Hardware& hardware, const CompileMode& compile_mode,
                                  FileSystem& files) {
  using Source = StartingPoint::Source;
  const config::LoadedJob& config = invocation.config;
  const checkpoint::StartRequest request = start_request(invocation);
  const RunDirectory& run = request.run;
  world.together([&] { config::check_lanes(config, world.size()); });

  StartingPoint start;
  std::optional<data::Corpus> corpus;
  data::Summary summary;
  Numerics numerics;
  const auto prepare = [&](const checkpoint::Start& plan) {
    // A damaged checkpoint may have been tried, and two states need not fit in memory.
    start.state.reset();
    progress::enter(progress::Phase::kPreparingData);
    world.together([&] {
      inherit_from(plan, request, invocation.config);
      // One rank fills the cache while the others wait, so it may use their cores.
      const auto threads = static_cast<int>(cpu::thread_count() * world.local_ranks().size());
      summary = corpus
                    .emplace(config, cache_of(config, run.cache()).through(files), threads,
                             &plan.manifest)
                    .summary();
    });
    check_ranks_agree(world, config.job, summary);
    numerics = agree_on_numerics(world, invocation, hardware, compile_mode);
    progress::enter(progress::Phase::kLoading);
  };
  const Capacity capacity = find_capacity(world, hardware.device);
  const auto build = [&](data::Summary chosen) {
    if (const auto lack =
            find_lack_of_memory(config.job, ModelOutline(config, chosen), capacity, world.size()))
      throw InputError("{}", *lack);
    release_spare_memory(Device::kCpu);
    start.state = std::make_unique<TrainingState>(config, *corpus, std::move(chosen), hardware,
                                                  compile_mode, numerics, run.path());
  };
  const auto load = [&](const checkpoint::Start& plan, const checkpoint::Reader& stored) {
    Resumption resumption = check_start(plan, stored, invocation, summary);
    build(std::move(resumption.summary));
    start.source = plan.source;
    start.state->restore(stored, resumption, plan.source);
    if (!start.state->is_finished()) warn_of_other_numerics(stored.manifest(), numerics);
  };

  const checkpoint::Start plan = checkpoint::load_start(world, files, request, prepare, load);
  if (plan.source == Source::kNothing) {
    uint64_t first_weights = 0;
    world.together([&] {
      std::optional<WarmStart> warm;
      if (config.job.model().has_init_from())
        summary = warm.emplace(config).extend(std::move(summary));
      build(summary);
      TrainStep& learner = start.state->learner();
      check_can_learn(config, summary);
      check_can_be_saved(learner.model(), learner.empty_inputs());
      const bool has_folders = !huggingface::pretrained_folders(config.job).empty();
      if (has_folders) first_weights = load_pretrained(config, learner.model());
      if (warm) first_weights = hash_combine(first_weights, warm->load(summary, learner.model()));
      if (has_folders || warm) learner.begin_average();
    });
    check_same(world, "pretrained weights", first_weights);
  }
  if (plan.source == Source::kOwnCheckpoint)
    start.rescued_points = {plan.manifest.recent_point().begin(),
                            plan.manifest.recent_point().end()};
  TrainStep& learner = start.state->learner();
  log::info(
      "{}; {} x {}, {} each",
      describe_job(config.job, start.state->summary(), learner.model(), learner.frozen_weights()),
      world.size(), hardware.kind, counted(cpu::thread_count(), "thread"));
  if (!start.state->is_finished()) warn_of_slow_settings(config.job, hardware.device);
  world.on_leader([&] {
    checkpoint::take_over_tensorboard(files, run, [&](const std::string& folder) {
      TensorBoardLog::copy_out_of_sight(files, run.tensorboard(), folder);
    });
    if (plan.source == Source::kOtherRun && files.exists(run.metrics())) {
      // They are of steps that were never saved, and may be from before this start's step.
      const MetricWriters emptied(files, run, CurveEnd(), SpeedGauge());
    }
    checkpoint::start_up(files, run, plan, [&](const std::string& folder) {
      MetricWriters::set_aside(files, run, folder);
    });
  });
  if (plan.source != Source::kNothing) log::info("resumed from {}", plan.path);
  return start;
}

}  // namespace lockstep::job
