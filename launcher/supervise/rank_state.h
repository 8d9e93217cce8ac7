#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>
#include "base/clock.h"
#include "base/error.h"
#include "launcher/protocol.pb.h"

namespace lockstep::launcher {

/// What the launcher knows of one rank.
struct RankState {
  enum class Link { kAwaited, kConnected, kLost };

  int rank = 0;
  std::string host;
  /// The connection to its keeper.
  Link link = Link::kAwaited;
  Heartbeat last;
  /// Since a heartbeat last showed it neither suspended nor cut off.
  Seconds silent_for{0};
  /// Counts from 1, in the order in which ranks exited or were lost. Zero before that.
  int end_order = 0;

  /// Whether the program writes to its progress board, as the trainer does.
  bool reports_progress() const { return last.work() > 0; }
  bool is_gone() const { return end_order > 0; }
};
using RankStates = std::vector<RankState>;

/// The exit code that a rank has announced or ended with. Empty while it works, and if the launcher
/// had it killed first. Once a stop is requested, any orderly end of a program that does not
/// announce its own counts as kStopped.
std::optional<ExitCode> outcome_of(const RankState& rank, bool stop_was_requested);

bool is_failure(ExitCode code);

/// Of a rank that has failed: its error, or else such as "was killed by SIGSEGV".
std::string how_it_ended(const RankState& rank);

}  // namespace lockstep::launcher
