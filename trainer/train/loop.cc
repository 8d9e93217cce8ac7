#include "trainer/train/loop.h"

#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/describe.h"
#include "comm/link_error.h"
#include "config/task.h"
#include "run/progress.h"
#include "run/rescue.h"
#include "run/stop_signal.h"
#include "trainer/report/job_summary.h"
#include "trainer/train/run_length.h"
#include "trainer/train/startup.h"
#include "trainer/train/whole_tables.h"

namespace lockstep::job {

TrainLoop::TrainLoop(comm::World& world, config::Invocation& invocation, FileSystem& files)
    : world_(world),
      invocation_(invocation),
      job_(invocation.config.job),
      files_(files),
      hardware_(set_up_hardware(world, invocation.options)),
      compile_mode_(CompileMode::of(world, invocation, hardware_.device)),
      record_(files, world, RunDirectory(invocation.options.run_dir)),
      store_(files, record_.directory()),
      timeline_(invocation.options.profile ? std::make_unique<Timeline>(hardware_.device)
                                           : nullptr) {}

ExitCode TrainLoop::run() {
  try {
    if (!load_or_start()) {
      const ExitCode code = train();
      report_profile();
      return code;
    }
    world_.on_leader([&] { refuse_to_observe_no_step(); });
    const TrainStep& learner = state_->learner();
    log::info("{} is already finished; to go on, {}", record_.directory().path(),
              state_->best().is_out_of_patience()
                  ? "raise train.patience"
                  : how_to_go_on(job_, learner.steps_done(), learner.position().epochs_done));
    print_result();
    return ExitCode::kFinished;
  } catch (const SharedError& error) {
    if (error.code() == ExitCode::kStopped) {
      log::info("stopped by {} while {}", error.what(),
                state_ ? "scoring the best weights again" : "preparing the data");
      record_.end(RunStatus::State::kStopped, error.what());
      return error.code();
    }
    finish_pending_save();
    const std::string message =
        error.what() + (error.code() == ExitCode::kDiverged ? keep_good_weights() : "");
    if (world_.is_leader()) record_.fail(message);
    throw SharedError(Error(error.code(), message));
  } catch (const comm::Halted&) {
    throw;
  } catch (const std::exception& exception) {
    const Error cause = to_error(exception);
    const std::string message =
        world_.size() == 1 ? cause.what()
                           : fmt::format("rank {} on {}, after step {}: {}", world_.rank(),
                                         world_.hosts()[world_.rank()],
                                         state_ ? state_->learner().steps_done() : 0, cause.what());
    record_.fail(message);
    if (dynamic_cast<const comm::LinkError*>(&exception) != nullptr)
      throw comm::LinkError("{}", message);
    throw Error(cause.code(), message);
  }
}

std::function<void()> TrainLoop::prepare_rescue() {
  progress_.reset();
  if (hardware_.communicator) hardware_.communicator->abort();
  store_.abandon_save();
  // The lost rank's shards are in the last checkpoint alone.
  if (!is_worth_rescuing_ || state_->learner().is_sharded() ||
      !state_->learner().state_changed_by_lanes().empty())
    return nullptr;
  // The next attempt's ranks all load one replica, after which no audit could find fault with it.
  if (auditor_) progress::own_board().state_hash = auditor_->hash_state(Auditor::Scope::kLearner);
  return [this] {
    checkpoint::Content content = state_->content(/*needs_copy=*/false);
    content.manifest.mutable_recent_point()->Add(record_.recent_points().begin(),
                                                 record_.recent_points().end());
    content.is_unaudited = auditor_.has_value();
    log::detail("rescuing step {}", state_->learner().steps_done());
    store_.save_alone(world_.rank(), std::move(content), retention());
  };
}

bool TrainLoop::load_or_start() {
  using Source = StartingPoint::Source;
  StartingPoint start = find_starting_point(world_, invocation_, hardware_, compile_mode_, files_);
  state_ = std::move(start.state);
  is_saved_ = start.source == Source::kOwnCheckpoint || start.source == Source::kNothing;
  rescued_points_ = std::move(start.rescued_points);
  if (start.source == Source::kOwnCheckpoint) step_awaiting_audit_ = state_->learner().steps_done();
  state_->settle(world_);
  if (!state_->is_finished()) return false;
  return start.source == Source::kOwnModel || world_.leader_says([&] {
    return record_.was_finished_at(state_->learner().steps_done()) &&
           is_published(files_, record_.directory().model(), state_->final_manifest());
  });
}

void TrainLoop::refuse_to_observe_no_step() const {
  // The command that finished the run may be repeated, and has left what it asked for.
  const std::string& dump = invocation_.options.graph.dump_directory;
  const bool lacks_profile = timeline_ && !files_.exists(record_.directory().profile(0));
  if (!lacks_profile && (dump.empty() || (files_.exists(dump) && !files_.list(dump).empty())))
    return;
  throw InputError("--{} needs steps to run, and {} has none left; use another --run_dir",
                   lacks_profile ? "profile" : "dump_graph", record_.directory().path());
}

ExitCode TrainLoop::train() {
  const TrainStep& learner = state_->learner();
  const SpeedGauge gauge = world_.is_leader()
                               ? SpeedGauge(job_, hardware_.device, hardware_.kind, world_.size())
                               : SpeedGauge();
  if (job_.train().has_audit_every())
    auditor_.emplace(world_, hardware_, *state_, job_.train().audit_every());
  record_.begin(job_, {learner.steps_done(), state_->is_evaluation_due()}, learner.total_steps(),
                state_->score(), gauge, std::exchange(rescued_points_, {}));
  if (world_.is_leader()) {
    progress_ = std::make_unique<ProgressBar>(learner.steps_done(), learner.total_steps(), gauge);
  }
  since_save_ = {};
  progress::note_step(learner.steps_done());
  progress::enter(progress::Phase::kTraining);
  std::string stop_reason;
  try {
    stop_reason = take_steps();
  } catch (const SharedError& error) {
    if (error.code() != ExitCode::kDiverged) throw;
    is_worth_rescuing_ = false;
    audit(Auditor::Scope::kAll);  // One flipped bit can look just like too high a learning rate.
    throw;
  }
  if (!stop_reason.empty()) return stop(stop_reason);
  finish();
  return ExitCode::kFinished;
}

std::string TrainLoop::take_steps() {
  for (;;) {
    if (state_->is_evaluation_due()) {
      if (std::string signal = evaluate(); !signal.empty()) return signal;
    }
    record_.note_progress(state_->learner().steps_done(), state_->score());
    if (state_->is_finished()) return "";
    const Decision decision = decide();
    if (!decision.stop_reason.empty()) return decision.stop_reason;
    store_.advance_save(world_);
    if (decision.save_is_due && !is_saved_) {
      audit(Auditor::Scope::kAll);
      // A rescue of a later step would leave it unwritten, and the run would never come back to it.
      const bool is_kept = retention().marks(state_->learner().steps_done());
      const bool may_be_rescued = rescue::is_arranged() && !state_->learner().is_sharded();
      save(is_kept && may_be_rescued ? Saving::kAtOnce : Saving::kInBackground);
    } else {
      if (auditor_ && auditor_->is_due()) audit(Auditor::Scope::kSlicesOfTables);
      if (!decision.save_is_due) prepare_first_save();
    }
    take_step();
  }
}

void TrainLoop::audit(Auditor::Scope scope) {
  if (!auditor_) return;
  const std::optional<std::string> finding = auditor_->audit(scope);
  if (!finding) {
    if (const auto step = std::exchange(step_awaiting_audit_, std::nullopt))
      world_.on_leader([&] { store_.mark_as_audited(*step); });
    return;
  }
  is_worth_rescuing_ = false;
  finish_pending_save();
  const std::string step =
      world_.from_leader([&] { return std::to_string(store_.set_aside_unaudited()); });
  throw SharedError(RuntimeError("{}. The run goes back to {}", *finding,
                                 step == "0" ? "its start" : "step " + step));
}

ExitCode TrainLoop::stop(const std::string& reason) {
  const TrainStep& learner = state_->learner();
  if (!is_saved_) audit(Auditor::Scope::kAll);
  save(Saving::kAtOnce);
  progress_.reset();
  // The weights to fall back on are in no checkpoint, and the next attempt would lack them.
  const bool is_exploding = state_->losses().stays_high() && !state_->best().exists();
  const std::string salvaged = is_exploding ? ", with an exploding loss" + keep_good_weights() : "";
  record_.note_progress(learner.steps_done(), state_->score());
  record_.end(RunStatus::State::kStopped, reason);
  log::info("stopped by {} after step {} of {}{}", reason, learner.steps_done(),
            learner.total_steps(), salvaged);
  return ExitCode::kStopped;
}

void TrainLoop::finish() {
  progress_.reset();
  audit(Auditor::Scope::kAll);
  state_->check_model_is_no_wreck();
  progress::enter(progress::Phase::kSaving);
  save(Saving::kAtOnce);
  FinalModel model =
      world_.is_leader() || state_->learner().is_sharded() ? state_->final_model() : FinalModel();
  with_whole_tables(world_, std::exchange(model.weights, {}), [&](const Weights& whole) {
    model.weights = whole;
    publish(files_, record_.directory().model(), model);
    return "";
  });

  const TrainStep& learner = state_->learner();
  const checkpoint::Best& best = state_->best().record();
  const bool is_early = learner.steps_done() < learner.total_steps();
  if (state_->best().exists()) {
    const std::string metric = state_->best().criterion();
    if (is_early) {
      log::info("finished early, after step {} of {}: {} has not improved in {} evaluations",
                learner.steps_done(), learner.total_steps(), metric, best.evaluations_since());
    }
    log::info("the model has the weights of step {}, which did best by {}", best.step(), metric);
  }
  record_.note_progress(learner.steps_done(), state_->model_score());
  record_.end(RunStatus::State::kFinished, is_early ? "train.patience" : "");
  print_result();
}

std::string TrainLoop::keep_good_weights() {
  if (!state_) return "";
  progress_.reset();
  const progress::PhaseScope phase(progress::Phase::kSaving);
  std::optional<FinalModel> model = state_->salvage();
  const Weights own = model ? model->weights : Weights();
  return with_whole_tables(world_, own, [&](const Weights& whole) -> std::string {
    if (!model) return "";
    model->weights = whole;
    const std::string path = record_.directory().model();
    try {
      return fmt::format(". {} has good weights, of step {}", path,
                         publish_salvage(files_, path, *model));
    } catch (const comm::LinkError&) {
      throw;
    } catch (const Error& error) {
      return fmt::format(". Its good weights could not be kept: {}", error.what());
    }
  });
}

TrainLoop::Decision TrainLoop::decide() {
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

void TrainLoop::prepare_first_save() {
  if (has_prepared_save_) return;
  const int64_t step = state_->learner().steps_done();
  const int64_t steps = job_.checkpoint().every_steps();
  const double seconds = job_.checkpoint().every_seconds();
  has_prepared_save_ = (seconds > 0 && since_save_.seconds() > seconds / 2) ||
                       (steps > 0 && step % steps >= steps / 2 &&
                        step - step % steps + steps < state_->learner().total_steps());
  if (!has_prepared_save_) return;
  const auto [common, own] = state_->content_size();
  store_.expect_save(world_, common, hardware_.device == Device::kCpu ? 0 : own);
}

void TrainLoop::take_step() {
  TrainStep& learner = state_->learner();
  const int64_t epoch = learner.position().epochs_done + 1;
  const Stopwatch stepping;
  StepOutcome outcome;
  {
    const ContextScope profiling({.profiler = timeline_.get()});
    outcome = state_->take_step(world_);
  }
  const int64_t step = learner.steps_done();
  progress::note_step(step);
  is_saved_ = false;
  is_worth_rescuing_ = true;
  if (progress_) progress_->advance(outcome.work, outcome.loss);
  record_.add_step(step, epoch, outcome, learner.is_logged(step));
  state_->note_step(world_, outcome.loss);
  if (stepping.elapsed() > longest_step_) {
    longest_step_ = stepping.elapsed();
    allow_time_to_stop();
  }
}

void TrainLoop::allow_time_to_stop() {
  // A save that is under way comes first, and an audit takes up to two steps.
  constexpr double kSlowBytesPerSecond = 100e6;
  const auto [common, own] = state_->content_size();
  const Seconds save(static_cast<double>(common + own) / kSlowBytesPerSecond);
  allow_for_stop(2 * save + (auditor_ ? 4 : 2) * longest_step_);
}

std::string TrainLoop::evaluate() {
  const progress::PhaseScope phase(progress::Phase::kEvaluating);
  Evaluation result;
  try {
    result = state_->evaluate(world_);
  } catch (const SharedError& error) {
    if (error.code() != ExitCode::kStopped) throw;
    return error.what();
  }
  is_saved_ = false;
  is_worth_rescuing_ = true;

  const int64_t step = state_->learner().steps_done();
  const data::Position next = state_->learner().position();
  const int64_t epoch = next.epochs_done + (next.examples_done > 0 ? 1 : 0);
  std::vector<std::string> figures;
  for (const auto& [name, value] : result.metrics)
    figures.push_back(fmt::format("{} {}", name, checkpoint::format_metric(value)));
  const std::string unknown =
      result.unknown == 0
          ? ""
          : fmt::format(", {} of them {}", result.unknown,
                        job_.data().has_next_token() ? "outside the vocabulary"
                                                     : "with a label that training lacks");
  log::info("epoch {}, step {}: {} on {} {} {}{}", epoch, step, join(figures), result.examples,
            config::scores_unseen_rows(job_) ? "validation" : "training", unit_of(job_), unknown);
  if (state_->has_validation_rows())
    record_.add_evaluation(step, epoch, result.examples, result.metrics);
  return "";
}

void TrainLoop::save(Saving how) {
  const progress::PhaseScope phase(progress::Phase::kSaving);
  const int64_t step = state_->learner().steps_done();
  if (!is_saved_) {
    const Stopwatch stalled;
    store_.begin_save(world_, state_->content(/*needs_copy=*/how == Saving::kInBackground),
                      retention(), [this] { record_.sync_curves(); });
    is_saved_ = true;
    since_save_ = {};
    log::detail("began to save step {}, which took the loop {:.1f} ms", step,
                1000 * stalled.seconds());
  }
  if (how == Saving::kAtOnce) store_.finish_save(world_);
}

checkpoint::Retention TrainLoop::retention() const {
  // While the loss is high, the earlier checkpoints may be the last sound ones.
  return {state_->losses().is_high() ? checkpoint::Retention::kAll : job_.checkpoint().keep(),
          job_.checkpoint().keep_every()};
}

void TrainLoop::finish_pending_save() {
  try {
    store_.finish_save(world_);
  } catch (const SharedError& error) {
    log::warn("the save that was under way has failed too: {}", error.what());
  }
}

void TrainLoop::report_profile() const {
  if (!timeline_ || timeline_->empty()) return;
  const std::string path = record_.directory().profile(world_.rank());
  world_.together([&] { files_.replace(path, timeline_->chrome_trace(world_.rank())); });
  log::info("{}\nwrote the trace {}", timeline_->summary(), path);
}

void TrainLoop::print_result() const {
  if (!world_.is_leader()) return;
  nlohmann::ordered_json result = {{"step", state_->learner().steps_done()},
                                   {"split", config::scores_unseen_rows(job_) ? "valid" : "train"},
                                   {"metrics", state_->model_score().metrics},
                                   {"model", record_.directory().model()}};
  if (state_->best().exists()) result["best_step"] = state_->best().record().step();
  try {
    write_output(result.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
  } catch (const RuntimeError& error) {
    log::warn("{}", error.what());  // The run is whole, and status.json has the result.
  }
}

}  // namespace lockstep::job
