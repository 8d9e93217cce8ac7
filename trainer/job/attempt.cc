#include "trainer/job/attempt.h"

#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/log.h"
#include "base/stop_signal.h"
#include "base/text.h"
#include "checkpoint/locate.h"
#include "trainer/job/resume.h"
#include "trainer/tensor/parallel.h"

namespace lockstep::job {

Attempt::Attempt(comm::World& world, const config::Invocation& invocation, FileSystem& files)
    : world_(world),
      invocation_(invocation),
      job_(invocation.config.job),
      files_(files),
      hardware_(set_up_hardware(world, invocation.options)),
      record_(files, world, RunDirectory(invocation.options.run_dir)),
      store_(files, record_.directory().checkpoints()) {}

ExitCode Attempt::run() {
  try {
    load_or_start();
    if (!is_already_finished()) return train();
    log::info("{} is already finished", record_.directory().path());
    print_result();
    return ExitCode::kFinished;
  } catch (const SharedError& error) {
    if (world_.is_leader()) record_.fail(error.what());
    throw;
  } catch (const std::exception& exception) {
    const Error cause = to_error(exception);
    const std::string message =
        world_.size() == 1 ? cause.what()
                           : fmt::format("rank {} on {}, after step {}: {}", world_.rank(),
                                         world_.hosts()[world_.rank()],
                                         state_ ? state_->learner().steps_done() : 0, cause.what());
    record_.fail(message);
    throw Error(cause.code(), message);
  }
}

void Attempt::load_or_start() {
  data::Summary summary;
  world_.together([&] { summary = data::summarize(invocation_.config); });

  std::string source;
  const auto restore = [&](const checkpoint::Reader& stored) {
    data::Summary resumed = check_resumable(stored, invocation_, summary, hardware_.kind);
    state_.reset();  // A damaged checkpoint may have been tried, and two need not fit in memory.
    state_ = std::make_unique<TrainingState>(invocation_.config, std::move(resumed), hardware_);
    state_->restore(stored);
    source = stored.path();
  };
  const std::string& other_run = invocation_.options.resume_from;
  if (store_.load_newest(world_, restore)) {
    saved_step_ = state_->learner().steps_done();
  } else if (!other_run.empty()) {
    world_.together([&] { restore({files_, checkpoint::locate(files_, other_run).back()}); });
  } else {
    world_.together(
        [&] { state_ = std::make_unique<TrainingState>(invocation_.config, summary, hardware_); });
  }

  int64_t parameters = 0;
  for (const auto& entry : state_->learner().model().parameters())
    parameters += entry.tensor.size();
  log::info("{}: {} examples, {} labels, {} parameters; {} x {}, {} threads each", job_.name(),
            summary.examples(), state_->summary().label_size(), parameters, world_.size(),
            hardware_.kind, cpu::thread_count());
  if (!source.empty()) log::info("resumed from {}", source);
}

bool Attempt::is_already_finished() {
  const Learner& learner = state_->learner();
  return world_.from_leader([&] {
    const bool finished =
        learner.steps_done() == learner.total_steps() &&
        record_.was_finished_at(learner.steps_done()) &&
        files_.exists(join_path(record_.directory().model(), checkpoint::kModelFile));
    return finished ? "yes" : "no";
  }) == "yes";
}

ExitCode Attempt::train() {
  const Learner& learner = state_->learner();
  record_.begin(job_, learner.steps_done(), learner.total_steps(), state_->metrics());
  if (world_.is_leader()) {
    progress_ = std::make_unique<ProgressBar>(learner.steps_done(), learner.total_steps());
  }
  since_save_ = {};
  while (learner.steps_done() < learner.total_steps()) {
    const Decision decision = decide();
    if (decision.save_is_due || !decision.stop_reason.empty()) save();
    if (!decision.stop_reason.empty()) {
      progress_.reset();
      record_.end(RunStatus::State::kStopped, decision.stop_reason);
      log::info("stopped by {} after step {} of {}", decision.stop_reason, learner.steps_done(),
                learner.total_steps());
      return ExitCode::kStopped;
    }
    take_step();
  }
  progress_.reset();
  save();
  world_.on_leader([&] { state_->export_model(files_, record_.directory().model()); });
  record_.end(RunStatus::State::kFinished);
  print_result();
  return ExitCode::kFinished;
}

Attempt::Decision Attempt::decide() {
  // A signal may reach one rank only, and clocks differ, so each rank says what it sees.
  struct Vote {
    int signal;
    int save_is_due;
  };
  const int64_t step = state_->learner().steps_done();
  const config::Checkpoint& every = job_.checkpoint();
  const bool is_due = (every.every_steps() > 0 && step % every.every_steps() == 0) ||
                      (every.every_seconds() > 0 && since_save_.seconds() >= every.every_seconds());
  const Vote mine{stop_signal().value_or(0), is_due ? 1 : 0};

  Decision decision;
  if (step >= invocation_.options.stop_at_step.value_or(INT64_MAX))
    decision.stop_reason = "--stop_at_step";
  for (const std::string& message : world_.exchange(bytes_of(&mine, 1))) {
    const auto vote = load<Vote>(message);
    decision.save_is_due |= vote.save_is_due != 0;
    if (vote.signal != 0) decision.stop_reason = signal_name(vote.signal);
  }
  return decision;
}

void Attempt::take_step() {
  Learner& learner = state_->learner();
  const int64_t epoch = learner.position().epochs_done + 1;
  const StepOutcome outcome = learner.step(world_);
  const int64_t step = learner.steps_done();
  const bool is_last = step == learner.total_steps();
  if (MetricsLog* metrics = record_.metrics_log()) {
    progress_->advance(outcome.examples, outcome.loss);
    if (step % job_.train().log_every() == 0 || is_last) {
      metrics->add_train(step, epoch, outcome.loss, outcome.learning_rate);
    }
  }
  const bool ends_epoch = learner.position().examples_done == 0;
  if (state_->has_validation_rows() ? ends_epoch : is_last) evaluate();
  record_.note_progress(step, state_->metrics());
}

void Attempt::evaluate() {
  const auto [examples, metrics] = state_->evaluate(world_);
  const int64_t step = state_->learner().steps_done();
  const int64_t epoch = state_->learner().position().epochs_done;
  std::vector<std::string> figures;
  for (const auto& [name, value] : metrics)
    figures.push_back(fmt::format("{} {:.4f}", name, value));
  log::info("epoch {}, step {}: {} on {} {} examples", epoch, step, join(figures), examples,
            state_->has_validation_rows() ? "validation" : "training");
  if (MetricsLog* file = record_.metrics_log(); file != nullptr && state_->has_validation_rows()) {
    file->add_valid(step, epoch, examples, metrics);
  }
}

void Attempt::save() {
  const int64_t step = state_->learner().steps_done();
  if (step == saved_step_) return;
  const Stopwatch saving;
  world_.on_leader([&] { record_.metrics_log()->sync(); });
  state_->save(world_, store_);
  saved_step_ = step;
  since_save_ = {};
  log::detail("saved step {} in {}", step, format_duration(saving.seconds()));
}

void Attempt::print_result() const {
  if (!world_.is_leader()) return;
  const nlohmann::ordered_json result = {
      {"step", state_->learner().steps_done()},
      {"split", state_->has_validation_rows() ? "valid" : "train"},
      {"metrics", state_->metrics()},
      {"model", record_.directory().model()}};
  fmt::print("{}\n", result.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  std::fflush(stdout);
}

}  // namespace lockstep::job
