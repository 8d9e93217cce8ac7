#include "launcher/supervise/rank_state.h"

#include "launcher/process/child_process.h"
#include "run/stop_signal.h"

namespace lockstep::launcher {

bool is_failure(ExitCode code) { return code != ExitCode::kFinished && code != ExitCode::kStopped; }

std::optional<ExitCode> outcome_of(const RankState& rank, bool stop_was_requested) {
  const Heartbeat& last = rank.last;
  if (last.has_exit_code()) return static_cast<ExitCode>(last.exit_code());
  if (!last.has_exit()) {
    return rank.link == RankState::Link::kLost ? std::optional(ExitCode::kFailure) : std::nullopt;
  }
  if (last.exit().was_ordered()) return std::nullopt;

  if (stop_was_requested && last.exit().is_by_stop_signal()) return ExitCode::kStopped;
  const int code = Termination{last.exit().code(), last.exit().signal()}.shell_code();
  for (const int signal : kStopSignals) {
    if (stop_was_requested && (code == 0 || code == Termination::kSignalBase + signal))
      return ExitCode::kStopped;
  }
  for (const ExitCode known :
       {ExitCode::kFinished, ExitCode::kBadInput, ExitCode::kDiverged, ExitCode::kStopped}) {
    if (code == static_cast<int>(known)) return known;
  }
  return ExitCode::kFailure;
}

std::string how_it_ended(const RankState& rank) {
  const Heartbeat& last = rank.last;
  if (!last.error().empty()) return last.error();
  if (!last.has_exit()) return "vanished together with its keeper process";
  const std::string end = Termination{last.exit().code(), last.exit().signal()}.describe();
  if (last.exit().signal() == SIGKILL) return end + ", perhaps for lack of memory";
  return last.last_words().empty() ? end
                                   : fmt::format("{} after printing: {}", end, last.last_words());
}

}  // namespace lockstep::launcher
