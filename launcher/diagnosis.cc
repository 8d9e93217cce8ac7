#include "launcher/diagnosis.h"

#include <csignal>
#include <tuple>

#include "base/free_space.h"
#include "base/progress.h"
#include "base/stop_signal.h"
#include "launcher/last_words.h"
#include "launcher/rank_outcome.h"

namespace lockstep::launcher {
namespace {

/// How a failed rank is involved, from the likeliest cause to the surest victim.
enum class Role { kRaisedTheError, kKilled, kEndedBadly, kVanished, kLostAPeer, kFailedWaiting };

bool is_waiting(const RankState& rank) { return !rank.last.waiting_for().empty(); }

bool has_ended_by_itself(const RankState& rank) {
  return rank.last.has_exit() && !rank.last.exit().was_ordered();
}

Failure blame(const RankStates& ranks, const RankState& culprit, std::string message) {
  Failure failure{.rank = culprit.rank, .host = culprit.host, .message = std::move(message)};
  if (culprit.last.has_step()) failure.step = culprit.last.step();
  if (culprit.reports_progress()) {
    failure.phase = to_string(static_cast<progress::Phase>(culprit.last.phase()));
  }
  for (const RankState& rank : ranks) {
    if (rank.rank != culprit.rank) failure.victims.push_back(rank.rank);
  }
  return failure;
}

/// An error that arose on one rank reaches the others' messages too. One that is in no message was
/// handled.
bool raised_the_error(const RankStates& ranks, const RankState& rank) {
  const std::string& own = rank.last.own_error();
  return !own.empty() && !is_waiting(rank) && std::ranges::any_of(ranks, [&](const auto& other) {
    return other.last.error().find(own) != std::string::npos;
  });
}

Role role_of(const RankStates& ranks, const RankState& rank) {
  if (raised_the_error(ranks, rank)) return Role::kRaisedTheError;
  if (has_ended_by_itself(rank) && rank.last.exit().signal() == SIGKILL) return Role::kKilled;
  if (!rank.last.has_exit() && !rank.last.has_exit_code()) return Role::kVanished;
  if (is_waiting(rank)) return Role::kFailedWaiting;
  return tells_of_lost_peer(rank.last.last_words()) ? Role::kLostAPeer : Role::kEndedBadly;
}

/// Of ranks that all wait, one that is not where most are. Of two, the one ahead: it left out what
/// the other waits for.
const RankState* find_stray(const RankStates& ranks) {
  const auto position = [](const RankState& rank) {
    return std::tuple(rank.last.step(), rank.last.phase(), rank.last.waiting_for());
  };
  const auto company = [&](const RankState& rank) {
    return std::ranges::count(ranks, position(rank), position);
  };
  const auto stray = std::ranges::min_element(ranks, {}, [&](const RankState& rank) {
    return std::pair(company(rank), -rank.last.step());
  });
  return company(*stray) < std::ssize(ranks) ? &*stray : nullptr;
}

/// Names the rank that the others wait for in vain. `symptom` says how that showed.
Failure explain_stall(const RankStates& ranks, const std::string& symptom) {
  for (const RankState& rank : ranks) {
    if (rank.last.is_suspended()) return blame(ranks, rank, "is frozen by a signal; " + symptom);
  }
  for (const RankState& rank : ranks) {
    if (has_ended_by_itself(rank) && !is_waiting(rank)) {
      return blame(ranks, rank, "left before the others; " + symptom);
    }
  }
  for (const RankState& rank : ranks) {
    if (!is_waiting(rank)) return blame(ranks, rank, "is stuck; " + symptom);
  }
  if (const RankState* stray = find_stray(ranks)) {
    return blame(ranks, *stray,
                 fmt::format("is out of step with the others, and waits for {}; {}",
                             stray->last.waiting_for(), symptom));
  }
  const bool is_one_host =
      std::ranges::count(ranks, ranks[0].host, &RankState::host) == std::ssize(ranks);
  Failure failure = blame(ranks, ranks[0],
                          fmt::format("all ranks wait for {}{}; {}", ranks[0].last.waiting_for(),
                                      is_one_host ? "" : ", so check the network", symptom));
  failure.rank = -1;
  failure.host.clear();
  failure.victims.insert(failure.victims.begin(), 0);
  return failure;
}

}  // namespace

std::optional<Verdict> find_root_cause(const RankStates& ranks, bool stop_was_requested,
                                       const std::string& starter_end) {
  const auto code_of = [&](const RankState& rank) {
    return outcome_of(rank, stop_was_requested).value_or(ExitCode::kFinished);
  };
  const auto suspicion = [&](const RankState& rank) {
    const Role role = role_of(ranks, rank);
    // Lockstep's own errors are the same on every run, so the lowest rank speaks for them.
    return std::pair(role, rank.last.has_exit_code() ? 0 : rank.end_order);
  };
  const RankState* culprit = nullptr;
  for (const RankState& rank : ranks) {
    if (!is_failure(code_of(rank))) continue;
    if (culprit == nullptr || suspicion(rank) < suspicion(*culprit)) culprit = &rank;
  }

  const Role role = culprit != nullptr ? role_of(ranks, *culprit) : Role::kVanished;
  if (role >= Role::kVanished && !starter_end.empty()) {
    // A starter ends all keepers when it loses one, too quickly to tell which it was.
    const bool keepers_vanished = culprit != nullptr && role == Role::kVanished;
    return Verdict{.failure = {.message = starter_end +
                                          (keepers_vanished ? ", and keepers have vanished" : "")}};
  }
  if (culprit == nullptr) return std::nullopt;
  if (role == Role::kFailedWaiting) {
    Failure stall = explain_stall(ranks, fmt::format("rank {} failed while waiting: {}",
                                                     culprit->rank, how_it_ended(*culprit)));
    // A rank that has given up waiting says so. One that crashed in a library is the cause itself.
    if (stall.rank >= 0 || !culprit->last.error().empty())
      return Verdict{.failure = std::move(stall)};
  }
  Verdict verdict{code_of(*culprit), blame(ranks, *culprit,
                                           role == Role::kRaisedTheError ? culprit->last.own_error()
                                                                         : how_it_ended(*culprit))};
  std::erase_if(verdict.failure.victims,
                [&](int rank) { return raised_the_error(ranks, ranks[rank]); });
  return verdict;
}

std::optional<Failure> find_hang(const RankStates& ranks, Seconds idle_for, Seconds timeout) {
  // Loading libraries and reaching hosts show no progress, and can be slow on a busy machine.
  constexpr Seconds kLeastStartTimeout{30};
  const bool is_starting = std::ranges::any_of(ranks, [](const RankState& rank) {
    return static_cast<progress::Phase>(rank.last.phase()) == progress::Phase::kStarting;
  });
  const Seconds limit = is_starting ? std::max(timeout, kLeastStartTimeout) : timeout;
  const bool is_stalled = idle_for > limit;

  for (const RankState& rank : ranks) {
    if (rank.link == RankState::Link::kAwaited && is_stalled) {
      return blame(ranks, rank, fmt::format("did not start within {:g} s", limit.count()));
    }
    // The others fall idle at about the moment when one falls silent.
    if (rank.is_gone() || rank.silent_for <= (is_stalled ? timeout / 2 : timeout)) continue;
    return blame(
        ranks, rank,
        fmt::format("{} for --hang_timeout={:g} s",
                    rank.last.is_suspended() ? "was frozen by a signal" : "sent no heartbeat",
                    timeout.count()));
  }
  if (!is_stalled || std::ranges::none_of(ranks, &RankState::reports_progress)) return std::nullopt;
  return explain_stall(ranks, fmt::format("no rank got further for {:g} s", limit.count()));
}

std::optional<Failure> find_unheeded_stop(const RankStates& ranks) {
  const auto was_killed = [](const RankState& rank) {
    return !rank.last.has_exit_code() && rank.last.exit().signal() != 0;
  };
  if (!std::ranges::all_of(ranks, was_killed)) return std::nullopt;
  return Failure{.message = fmt::format(
                     "the program died of {}, so no save is known of. One that saves must catch "
                     "the signal and then exit with 0 or 75; --stop_signal chooses another",
                     signal_name(ranks[0].last.exit().signal()))};
}

std::string find_full_host(const RankStates& ranks) {
  for (const RankState& rank : ranks) {
    if (!rank.last.lack_of_space().empty()) return rank.last.lack_of_space();
  }
  return find_full_scratch_space();
}

Failure explain_late_stop(const RankStates& ranks, Seconds grace) {
  constexpr Seconds kLongSilence{2};
  Failure failure{.message = fmt::format(
                      "the job did not stop within --grace={:g} s and was killed", grace.count())};
  for (const RankState& rank : ranks) {
    if (rank.is_gone() || (!rank.last.is_suspended() && rank.silent_for < kLongSilence)) continue;
    failure.rank = rank.rank;
    failure.host = rank.host;
    failure.message.insert(
        0, rank.last.is_suspended() ? "is frozen by a signal; " : "sends no heartbeat; ");
    break;
  }
  return failure;
}

}  // namespace lockstep::launcher
