#include "trainer/job/attempt.h"

#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/log.h"
#include "base/output.h"
#include "base/progress.h"
#include "base/stop_signal.h"
#include "base/text.h"
#include "trainer/job/overview.h"
#include "trainer/job/starting_point.h"

namespace lockstep::job {

Attempt::Attempt(comm::World& world, config::Invocation& invocation, FileSystem& files)
    : world_(world),
      invocation_(invocation),
      job_(invocation.config.job),
      files_(files),
      hardware_(set_up_hardware(world, invocation.options)),
      execution_(Execution::of(world, invocation, hardware_.device)),
      record_(files, world, RunDirectory(invocation.options.run_dir)),
      store_(files, record_.directory()),
      timeline_(invocation.options.profile ? std::make_unique<Timeline>(hardware_.device)
                                           : nullptr) {}

ExitCode Attempt::run() {
  try {
    if (!load_or_start()) {
      const ExitCode code = train();
      report_profile();
      return code;
    }
    log::info("{} is already finished; to go on, raise train.{}", record_.directory().path(),
              state_->best().is_out_of_patience() ? "patience" : "epochs");
    if (timeline_ || !invocation_.options.graph.dump_directory.empty()) {
      log::warn("no step has run, so there is nothing to profile or dump; use another --run_dir");
    }
    print_result();
    return ExitCode::kFinished;
  } catch (const SharedError& error) {
    if (error.code() == ExitCode::kStopped) {
      log::info("stopped by {} while preparing the data", error.what());
      record_.end(RunStatus::State::kStopped, error.what());
      return error.code();
    }
    rescue_pending_save();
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

bool Attempt::load_or_start() {
  using Source = StartingPoint::Source;
  StartingPoint start = find_starting_point(world_, invocation_, hardware_, execution_, files_);
  state_ = std::move(start.state);
  const int64_t step = state_->learner().steps_done();
  if (start.source == Source::kOwnCheckpoint) saved_step_ = step;
  if (!state_->is_finished() || start.has_changes) return false;
  return start.source == Source::kOwnModel ||
         world_.leader_says([&] { return record_.was_finished_at(step) && has_sound_model(); });
}

bool Attempt::has_sound_model() const {
  try {
    checkpoint::Reader(files_, record_.directory().model()).verify();
    return true;
  } catch (const checkpoint::DamagedError& error) {
    log::warn("{}; writing the model again", error.what());
    return false;
  }
}

ExitCode Attempt::train() {
  const Learner& learner = state_->learner();
  record_.begin(job_, learner.steps_done(), learner.total_steps(), state_->metrics());
  if (world_.is_leader()) {
    progress_ = std::make_unique<ProgressBar>(learner.steps_done(), learner.total_steps());
  }
  since_save_ = {};
  progress::note_step(learner.steps_done());
  progress::enter(progress::Phase::kTraining);
  if (state_->is_finished()) {
    log::info(
        "no step is left to take; to go on, raise train.epochs, and to start again, use "
        "another --run_dir");
    // The stored metrics may be of an earlier step, or of other rows.
    const progress::PhaseScope phase(progress::Phase::kEvaluating);
    state_->evaluate(world_);
  }
  while (!state_->is_finished()) {
    const Decision decision = decide();
    if (!decision.stop_reason.empty()) {
      save(Saving::kAtOnce);
      progress_.reset();
      record_.end(RunStatus::State::kStopped, decision.stop_reason);
      log::info("stopped by {} after step {} of {}", decision.stop_reason, learner.steps_done(),
                learner.total_steps());
      return ExitCode::kStopped;
    }
    store_.advance_save(world_);
    if (decision.save_is_due) {
      save(Saving::kInBackground);
    } else {
      prepare_first_save();
    }
    take_step();
  }
  finish();
  return ExitCode::kFinished;
}

void Attempt::finish() {
  progress_.reset();
  progress::enter(progress::Phase::kSaving);
  save(Saving::kAtOnce);
  world_.on_leader([&] { state_->export_model(files_, record_.directory().model()); });

  const Learner& learner = state_->learner();
  const std::string& metric = job_.train().best_metric();
  const bool is_early = learner.steps_done() < learner.total_steps();
  if (is_early) {
    log::info("finished early, after step {} of {}: {} has not improved in {} evaluations",
              learner.steps_done(), learner.total_steps(), metric,
              state_->best().record().evaluations_since());
  }
  if (state_->best().exists()) {
    log::info("the model has the weights of step {}, which did best by {}",
              state_->best().record().step(), metric);
  }
  record_.note_progress(learner.steps_done(), state_->model_metrics());
  record_.end(RunStatus::State::kFinished, is_early ? "train.patience" : "");
  print_result();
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
                      (every.keep_every() > 0 && step % every.keep_every() == 0) ||
                      (every.every_seconds() > 0 &&
                       since_save_.seconds() >= every.every_seconds() && !store_.is_busy());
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

void Attempt::prepare_first_save() {
  if (has_prepared_save_) return;
  const int64_t step = state_->learner().steps_done();
  const int64_t steps = job_.checkpoint().every_steps();
  const double seconds = job_.checkpoint().every_seconds();
  has_prepared_save_ = (seconds > 0 && since_save_.seconds() > seconds / 2) ||
                       (steps > 0 && step % steps >= steps / 2 &&
                        step - step % steps + steps < state_->learner().total_steps());
  if (has_prepared_save_) store_.expect_save(world_, state_->content_bytes());
}

void Attempt::take_step() {
  Learner& learner = state_->learner();
  const int64_t epoch = learner.position().epochs_done + 1;
  StepOutcome outcome;
  {
    const ContextScope profiling({.profiler = timeline_.get()});
    outcome = learner.step(world_);
  }
  const int64_t step = learner.steps_done();
  progress::note_step(step);
  const bool is_last = step == learner.total_steps();
  if (Curves* curves = record_.curves()) {
    progress_->advance(outcome.examples, outcome.loss);
    curves->add_step(step, epoch, outcome, step % job_.train().log_every() == 0 || is_last);
  }
  if (is_last || state_->is_evaluation_due()) evaluate(epoch);
  record_.note_progress(step, state_->metrics());
}

void Attempt::evaluate(int64_t epoch) {
  const progress::PhaseScope phase(progress::Phase::kEvaluating);
  const auto [examples, unknown_labels, metrics] = state_->evaluate(world_);
  const int64_t step = state_->learner().steps_done();

  std::vector<std::string> figures;
  for (const auto& [name, value] : metrics)
    figures.push_back(fmt::format("{} {:.4f}", name, value));
  log::info("epoch {}, step {}: {} on {} {} {}", epoch, step, join(figures), examples,
            state_->has_validation_rows() ? "validation" : "training", unit_of(job_));
  if (Curves* curves = record_.curves(); curves != nullptr && state_->has_validation_rows()) {
    curves->add_evaluation(step, epoch, examples, metrics);
  }
}

void Attempt::save(Saving how) {
  const progress::PhaseScope phase(progress::Phase::kSaving);
  const int64_t step = state_->learner().steps_done();
  if (step != saved_step_) {
    const Stopwatch stalled;
    store_.begin_save(world_, state_->content(world_, /*needs_copy=*/how == Saving::kInBackground),
                      {job_.checkpoint().keep(), job_.checkpoint().keep_every()},
                      [curves = record_.curves()] { curves->sync(); });
    saved_step_ = step;
    since_save_ = {};
    log::detail("began to save step {}, which took the loop {:.1f} ms", step,
                1000 * stalled.seconds());
  }
  if (how == Saving::kAtOnce) store_.finish_save(world_);
}

void Attempt::rescue_pending_save() {
  try {
    store_.finish_save(world_);
  } catch (const SharedError& error) {
    log::warn("the checkpoint of step {} was lost too: {}", saved_step_, error.what());
  }
}

void Attempt::report_profile() const {
  if (!timeline_ || timeline_->empty()) return;
  const std::string path = record_.directory().profile(world_.rank());
  world_.together([&] { files_.replace(path, timeline_->chrome_trace(world_.rank())); });
  log::info("{}\nwrote the trace {}", timeline_->summary(), path);
}

void Attempt::print_result() const {
  if (!world_.is_leader()) return;
  nlohmann::ordered_json result = {{"step", state_->learner().steps_done()},
                                   {"split", state_->has_validation_rows() ? "valid" : "train"},
                                   {"metrics", state_->model_metrics()},
                                   {"model", record_.directory().model()}};
  if (state_->best().exists()) result["best_step"] = state_->best().record().step();
  try {
    write_output(result.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
  } catch (const RuntimeError& error) {
    log::warn("{}", error.what());  // The run is whole, and status.json has the result.
  }
}

}  // namespace lockstep::job
