#include "launcher/status/status_report.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/describe.h"
#include "checkpoint/directories.h"
#include "checkpoint/origin.h"
#include "checkpoint/start.h"
#include "checkpoint/store.h"

namespace lockstep::launcher {
namespace {

using Attempt = History::Attempt;

std::string report_line(std::string_view name, std::string_view text) {
  return fmt::format("{:<14}{}\n", name, text);
}

std::string describe_state(const RunStatus& status, const Attempt& latest, bool is_running) {
  if (is_running) return latest.phase().empty() ? "running" : "running: " + latest.phase();
  switch (status.state) {
    case RunStatus::State::kRunning: return "killed; the same command resumes it";
    case RunStatus::State::kFinished: return "finished";
    case RunStatus::State::kStopped: return "stopped by " + status.stop_reason;
    case RunStatus::State::kFailed: break;
  }
  return "failed: " + status.error;
}

std::string describe_pace(const RunStatus& status, const Attempt& latest, bool is_running) {
  const int64_t step = is_running && latest.has_first_step() ? latest.last_step() : status.step;
  std::string text;
  if (status.total_steps > 0) {
    text += report_line("step", fmt::format("{} of {} ({}%)", step, status.total_steps,
                                            100 * step / status.total_steps));
  }
  if (latest.last_step() <= latest.first_step() || latest.active_seconds() <= 0) return text;
  const double rate = (latest.last_step() - latest.first_step()) / latest.active_seconds();
  text += report_line("rate", fmt::format("{:.{}f} steps/s", rate, rate < 10 ? 3 : 1));
  if (step < status.total_steps) {
    text += report_line("time left", format_duration((status.total_steps - step) / rate));
  }
  return text;
}

std::string describe_restarts(const RunStatus& status, const History& history, bool is_running) {
  constexpr size_t kMostCauses = 10;
  std::vector<std::string> causes;
  for (const Attempt& attempt : history.attempt()) {
    const bool is_live = is_running && &attempt == &*history.attempt().rbegin();
    const bool lost_its_launcher = attempt.ending() == Attempt::OPEN && !is_live;
    if (attempt.ending() != Attempt::FAILED && !lost_its_launcher) continue;
    causes.push_back(fmt::format(
        "attempt {}: {}", attempt.number(),
        lost_its_launcher ? "the launcher was killed, or could not write" : attempt.cause()));
  }
  std::string text = report_line("restarts", std::to_string(status.restarts));
  const size_t hidden = causes.size() - std::min(causes.size(), kMostCauses);
  if (hidden > 0) text += report_line("", fmt::format("({} more in history.pbtxt)", hidden));
  for (size_t i = hidden; i < causes.size(); ++i) text += report_line("", causes[i]);
  return text;
}

std::string describe_budget(const TimeBudget& budget) {
  const auto percent = [&](double seconds) { return std::max(100 * seconds / budget.total, 0.0); };
  return fmt::format(
      "{:.1f}% of {}; lost steps {:.1f}%, starting {:.1f}%, saves, evaluations and stalls {:.1f}%",
      100 * budget.goodput(), format_duration(budget.total), percent(budget.lost_steps),
      percent(budget.starting),
      percent(budget.total - budget.kept_steps - budget.lost_steps - budget.starting));
}

/// How the command that the run last had would start it, or why it would not.
struct Outlook {
  checkpoint::Start start;
  std::string refusal;
};

Outlook outlook_of(const RunDirectory& run) {
  try {
    return {checkpoint::plan_start(local_file_system(), {run})};
  } catch (const Error& error) {
    return {.refusal = error.what()};
  }
}

std::string describe_outlook(const Outlook& outlook) {
  const checkpoint::Start& start = outlook.start;
  std::string text;
  for (const auto& [path, cause] : start.skipped) text += report_line("damaged", cause);
  if (!outlook.refusal.empty()) return text + report_line("cannot resume", outlook.refusal);
  if (start.source != checkpoint::Start::Source::kOwnCheckpoint) return text;
  return text +
         report_line("checkpoint",
                     start.path + (start.rolls_back() ? ", to which a rollback is under way" : ""));
}

std::string describe_model(const RunDirectory& run) {
  FileSystem& files = local_file_system();
  const std::optional<std::string> path = checkpoint::locate_model_of_run(files, run.path());
  if (!path) return "";
  try {
    const checkpoint::Reader model(files, *path);
    return report_line("model", checkpoint::describe_weights(model.manifest()));
  } catch (const InputError& error) {
    return report_line("model", error.what());
  }
}

/// A status of format version 1 does not say what its metrics are of, but a manifest may.
void label_metrics(RunStatus& status, const checkpoint::Manifest& stored) {
  if (!status.metrics_split.empty() || !stored.has_data()) return;
  const auto are_shown = [&](const auto& metrics) {
    return status.metrics == Metrics(metrics.begin(), metrics.end());
  };
  status.metrics_split = checkpoint::split_of(stored);
  if (are_shown(stored.metrics())) status.metrics_step = stored.metrics_step();
  if (are_shown(stored.best().metrics())) status.metrics_step = stored.best().step();
}

std::string report_without_status(const RunDirectory& run, const Outlook& outlook) {
  FileSystem& files = local_file_system();
  const bool has_file = files.exists(run.status());
  if (!has_file && !files.exists(checkpoint::origin_file(run)) &&
      checkpoint::Store(files, run).list().empty() &&
      !checkpoint::locate_model_of_run(files, run.path())) {
    throw InputError("{} holds no run", run.path());
  }
  const checkpoint::Manifest& stored = outlook.start.manifest;
  std::string text = report_line("state", fmt::format("not running, and {} is {}", run.status(),
                                                      has_file ? "damaged" : "missing"));
  if (stored.has_progress()) text += report_line("step", std::to_string(stored.progress().step()));
  if (!stored.metrics().empty())
    text += report_line("metrics", checkpoint::describe_metrics(stored));
  return text + describe_outlook(outlook) + describe_model(run);
}

}  // namespace

std::optional<TimeBudget> time_budget(const History& history, bool is_running) {
  TimeBudget budget;
  // The step that later attempts built on.
  std::optional<int64_t> kept_up_to;
  for (int index = history.attempt_size() - 1; index >= 0; --index) {
    const History::Attempt& attempt = history.attempt(index);
    budget.total += attempt.seconds();
    budget.starting += attempt.seconds() - attempt.active_seconds();
    if (!attempt.has_first_step()) continue;

    const bool is_live = is_running && index == history.attempt_size() - 1 &&
                         attempt.ending() == History::Attempt::OPEN;
    const int64_t steps = attempt.last_step() - attempt.first_step();
    const int64_t end =
        kept_up_to.value_or(is_live ? attempt.last_step() : attempt.checkpoint_step());
    const int64_t kept = std::clamp<int64_t>(end - attempt.first_step(), 0, steps);
    const double step_seconds = attempt.training_seconds() / std::max<double>(steps, 1);
    budget.kept_steps += step_seconds * kept;
    budget.lost_steps += step_seconds * (steps - kept);
    kept_up_to = std::min(kept_up_to.value_or(INT64_MAX), attempt.first_step());
  }
  if (!kept_up_to) return std::nullopt;
  return budget;
}

std::string status_report(const RunStatus& status, const History& history, bool is_alive) {
  const Attempt latest = history.attempt().empty() ? Attempt() : *history.attempt().rbegin();
  std::string text = report_line("state", describe_state(status, latest, is_alive));
  text += describe_pace(status, latest, is_alive);
  text += report_line("ranks", std::to_string(std::max(status.world_size, 0)));
  if (latest.has_slowest()) {
    text += report_line(
        "slowest rank",
        fmt::format("{} on {}: waits {:.0f}% of its training time, the others {:.0f}%",
                    latest.slowest().rank(), latest.slowest().host(),
                    100 * latest.slowest().share(), 100 * latest.others_waiting_share()));
  }
  if (const auto budget = time_budget(history, is_alive)) {
    text += report_line("goodput", describe_budget(*budget));
  }
  if (status.metrics_split == "script") {
    text += report_line("metrics", checkpoint::list_metrics(status.metrics));
  } else if (!status.metrics.empty()) {
    text += report_line("metrics", checkpoint::describe_metrics(
                                       status.metrics, status.metrics_split, status.metrics_step));
  }
  return text + describe_restarts(status, history, is_alive);
}

std::string status_report(const RunDirectory& run) {
  const std::optional<RunStatus> status = read_status(local_file_system(), run.status());
  const bool is_alive = run.is_claimed();
  const Outlook outlook = outlook_of(run);
  if (!status && !is_alive) return report_without_status(run, outlook);
  History history = read_history(run);
  // A trainer that was started without a launcher has made the last entry out of date.
  const std::optional<int> current = run.current_attempt(local_file_system());
  if (current && !history.attempt().empty() && history.attempt().rbegin()->number() < *current) {
    history.add_attempt()->set_ending(Attempt::STOPPED);
  }
  RunStatus known = status.value_or(RunStatus());
  label_metrics(known, outlook.start.manifest);
  // A killed job's status may be some seconds older than its newest checkpoint.
  if (known.state == RunStatus::State::kRunning) {
    known.step = std::max(known.step, outlook.start.manifest.progress().step());
  }
  std::string text = status_report(known, history, is_alive);
  // Another program keeps its own files, and a live job is changing them.
  if (is_alive || !local_file_system().exists(run.config())) return text;
  return text + describe_outlook(outlook) + describe_model(run);
}

}  // namespace lockstep::launcher
