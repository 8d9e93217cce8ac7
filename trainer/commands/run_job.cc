#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstdlib>

#include "base/bytes.h"
#include "base/local_files.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "comm/devices.h"
#include "comm/link_error.h"
#include "config/validate.h"
#include "run/progress.h"
#include "run/rescue.h"
#include "run/run_directory.h"
#include "run/stop_signal.h"
#include "run/supervision.h"
#include "trainer/commands/command.h"
#include "trainer/data/corpus.h"
#include "trainer/kernels/parallel.h"
#include "trainer/model/carried_state.h"
#include "trainer/model/compile_mode.h"
#include "trainer/model/inference_graph.h"
#include "trainer/model/learnability.h"
#include "trainer/model/pretrained.h"
#include "trainer/optim/groups.h"
#include "trainer/optim/optimizer.h"
#include "trainer/report/job_summary.h"
#include "trainer/train/hardware.h"
#include "trainer/train/loop.h"
#include "trainer/train/memory_need.h"
#include "trainer/train/run_length.h"
#include "trainer/train/startup.h"
#include "trainer/train/warm_start.h"

namespace lockstep::commands {
namespace {

using Table = std::vector<std::vector<std::string>>;

/// Such as "[tokens, 64]", for a tensor that was made of `batch`.
std::string describe_shape(const Spec& spec, const config::Job& job, const data::Batch& batch) {
  std::vector<std::string> dimensions = {"columns"};
  for (int i = 0; i < job.data().feature_size(); ++i) {
    if (spec.rows != batch.features[i].spec().rows) continue;
    dimensions[0] = job.data().feature(i).has_text() ? "tokens" : "ids";
  }
  if (spec.rows == batch.labels.spec().rows) {
    dimensions[0] = config::task_of(job) == config::Task::kTagging ? "tokens" : job::unit_of(job);
  }
  for (const int64_t size : spec.row_shape) dimensions.push_back(std::to_string(size));
  return fmt::format("[{}]", join(dimensions));
}

std::string describe_group(const config::Optimizer::Group& group) {
  if (group.frozen()) return "(frozen)";
  if (group.learning_rate_scale() == 1) return "";
  return fmt::format("(rate x {})", group.learning_rate_scale());
}

Table list_layers(const config::Job& job, const job::ModelOutline& outline) {
  const auto& [batch, model, parameters, frozen] = outline;
  Table rows = {{"layer", "reads", "shape", "parameters"}};
  for (int i = 0; const config::Feature& feature : job.data().feature()) {
    rows.push_back(
        {feature.name(), "the data", describe_shape(batch.features[i++].spec(), job, batch), ""});
  }
  for (int i = 0; const std::string& name : config::layer_names(job.model())) {
    rows.push_back({name, join(config::layer_inputs(job, i)),
                    describe_shape(model.output_specs()[i], job, batch), ""});
    ++i;
    for (const nn::KeyedTensor& weight : parameters) {
      if (!weight.key.starts_with(name + '.')) continue;
      rows.push_back({"  " + weight.key.substr(name.size()),
                      describe_group(optim::group_of(job.optimizer(), weight.key)),
                      format_shape(model.buffers_of({weight})[0].shape),
                      std::to_string(model.whole_size({weight}))});
    }
  }
  return rows;
}

Table list_memory(const std::vector<job::MemoryNeed>& needs, Device device, int ranks) {
  Table rows = {
      {ranks == 1 ? "memory" : fmt::format("memory of each of {} ranks", ranks), "about"}};
  size_t on_device = 0;
  size_t on_host = 0;
  for (const auto& [purpose, bytes, is_on_host] : needs) {
    rows.push_back({purpose, format_bytes(bytes)});
    (is_on_host ? on_host : on_device) += bytes;
  }
  if (device == Device::kCpu) {
    rows.push_back({"total", format_bytes(on_device + on_host)});
  } else {
    rows.push_back({"total on the GPU", format_bytes(on_device)});
    rows.push_back({"total on the host", format_bytes(on_host)});
  }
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
      job::last_step_of(job, pace, done.step(), {done.epochs_done(), done.examples_done()}) ==
          done.step() ||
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

/// `capacity` is this host's, with no GPU.
std::string report_on(config::Invocation& invocation, int ranks, const job::Capacity& capacity) {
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
                                            cpu::thread_count(), &plan.manifest);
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
  std::optional<job::WarmStart> warm;
  if (start.source == checkpoint::Start::Source::kNothing && job.model().has_init_from()) {
    summary = warm.emplace(config).extend(std::move(summary));
  }
  const data::Splits rows = corpus->encode(summary);
  const std::unique_ptr<data::Feed> feed = data::Feed::of(job, rows.train);
  job::ModelOutline outline(config, summary);
  job::Network& model = outline.model;
  if (start.source == checkpoint::Start::Source::kNothing) {
    job::check_can_learn(config, summary);
    const job::CarriedState carried(job.train().batch_size(), model.carried_widths(), Device::kCpu);
    job::check_can_be_saved(model, carried.inputs_for(outline.empty_batch, 0));
    job::check_pretrained(config, model);
    if (warm) warm->load(summary, model, /*is_dry=*/true);
    model.set_training(true);
  }

  const int64_t steps = job::last_step_of(job, feed->pace());
  const auto steps_of_epoch = static_cast<double>(feed->pace().steps_left({}, 1));
  const double epochs = std::ceil(100 * static_cast<double>(steps) / steps_of_epoch) / 100;
  job::warn_of_slow_settings(job, Device::kCpu);
  const Device device = intended_device(invocation.options.device);
  if (const auto lack = job::find_lack_of_memory(job, outline, capacity, ranks);
      lack && device == Device::kCpu)
    log::warn("on this host, {}", *lack);
  return fmt::format(
      "{}\n{} validation {}; {} steps in {} epochs\n\n{}\n{}\nWithout --dry_run this would {}.\n",
      job::describe_job(job, summary, model, outline.frozen), rows.valid ? rows.valid->size() : 0,
      job.data().format() == config::Data::TOKENS ? "tokens" : "rows", steps, epochs,
      format_table(list_layers(job, outline), /*ends_with_figures=*/true),
      format_table(
          list_memory(job::estimate_memory(job, outline, *feed, device, ranks), device, ranks),
          /*ends_with_figures=*/true),
      describe_start(invocation, feed->pace(), start));
}

/// Without a launcher to do it, rank 0 takes the directory's lock into `lock` and begins the
/// attempt. Collective.
AttemptId agree_on_attempt(Group& group, const RunDirectory& run, FileDescriptor& lock) {
  const std::vector<int64_t> id = load_all<int64_t>(group.from_leader([&] {
    AttemptId attempt;
    if (const auto supervision = Supervision::of_run(run.path())) {
      // Each would train the whole job, and write over the others.
      if (group.size() < parse_integer(environment("WORLD_SIZE").value_or("")).value_or(1)) {
        throw InputError("these ranks cannot see each other; give the launcher --mpi");
      }
      attempt = {supervision->attempt, supervision->token};
    } else {
      lock = run.claim(local_file_system());
      attempt = run.begin_attempt(local_file_system());
    }
    return std::string(bytes_of(std::vector<int64_t>{attempt.number, attempt.token}));
  }));
  return {static_cast<int>(id[0]), id[1]};
}

/// Opens each rank's log, and returns the files as the attempt sees them. Collective.
std::unique_ptr<FencedFileSystem> enter_run_directory(Group& group,
                                                      const config::Invocation& invocation,
                                                      FileDescriptor& lock) {
  const RunDirectory run(invocation.options.run_dir);
  const AttemptId attempt = agree_on_attempt(group, run, lock);
  std::unique_ptr<FencedFileSystem> files;
  group.together([&] {
    if (!local_file_system().exists(run.logs())) {
      throw InputError("cannot see {}; the run directory must be on storage that all hosts share",
                       run.logs());
    }
    const std::string log = run.log(attempt.number, group.rank());
    files = std::make_unique<FencedFileSystem>(local_file_system(), run, attempt);
    files->permit_change(log);
    job::keep_outputs_private(invocation);
    if (group.is_leader()) job::withhold_earlier_outputs(run);
    log::attach_file(log);
  });
  return files;
}

/// A launcher prints the root cause once all ranks have ended, so under one no rank does.
void report_error(const Error& error, bool speaks_for_the_job) {
  const bool is_printed = speaks_for_the_job && !Supervision::from_environment();
  log::set_status_line("");
  log::write(is_printed ? log::Level::kError : log::Level::kDetail, error.what());
  progress::note_exit(error.code(), error.what());
}

}  // namespace

void dry_run(comm::World& world, config::Invocation invocation) {
  config::RunOptions& options = invocation.options;
  cpu::set_thread_count(options.threads.value_or(comm::share_of_cores(world)));
  options.graph.dump_directory.clear();
  job::CompileMode::of(world, invocation, intended_device(options.device));
  const job::Capacity capacity = job::find_capacity(world, Device::kCpu);
  world.on_leader([&] { write_output(report_on(invocation, world.size(), capacity)); });
}

ExitCode run_job(const std::vector<std::string>& words) {
  catch_stop_signals();
  // A closed pipe or a file size limit then fails a write, and does not kill a rank in mid-save.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  progress::enter(progress::Phase::kStarting);  // From here on the launcher may send signals.
  std::optional<rescue::SocketHolder> holder;
  if (rescue::is_arranged()) holder.emplace();
  comm::World world;
  if (!world.is_leader()) log::set_console_level(log::Level::kError);

  ExitCode code = ExitCode::kFinished;
  config::Invocation invocation;
  FileDescriptor lock;
  std::unique_ptr<FencedFileSystem> files;
  std::optional<job::TrainLoop> attempt;
  try {
    world.together([&] { invocation = config::read_invocation(parse_command(words)); });
    world.set_timeout(invocation.options.collective_timeout);
    if (const auto limit = invocation.options.time_limit) set_time_limit(*limit);
    if (invocation.options.dry_run) {
      world.together([&] { job::keep_outputs_private(invocation); });
      dry_run(world, invocation);
    } else {
      world.together([&] {
        if (rescue::is_held()) job::load_gpu_libraries(invocation.options);
      });
      rescue::wait_while_held();
      files = enter_run_directory(world, invocation, lock);
      code = attempt.emplace(world, invocation, *files).run();
    }
    progress::enter(progress::Phase::kEnding);
    progress::note_exit(code);
  } catch (const SharedError& error) {
    report_error(error, world.is_leader());
    code = error.code();
  } catch (const comm::Halted&) {
    rescue::park(attempt ? attempt->prepare_rescue() : nullptr);
  } catch (const std::exception& exception) {
    // The others know nothing of this, and an orderly shutdown would wait for them.
    const Error error = to_error(exception);
    progress::own_board().own_error.set(error.what());
    report_error(error, /*speaks_for_the_job=*/true);
    if (rescue::is_arranged() && dynamic_cast<const comm::LinkError*>(&exception) != nullptr)
      rescue::park(attempt ? attempt->prepare_rescue() : nullptr);
    std::_Exit(static_cast<int>(error.code()));
  }
  attempt.reset();
  world.leave(code);
  return code;
}

}  // namespace lockstep::commands
