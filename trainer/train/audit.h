#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "comm/world.h"
#include "trainer/train/state.h"

// Finding faulty hardware. Sound ranks give equal bits, so the test needs no tolerance.

namespace lockstep::job {

/// What one rank has found in an audit.
struct Opinion {
  /// Hashes of its weights and optimizer state, and of the lane that all have run.
  uint64_t state = 0;
  uint64_t lane = 0;
  /// Of the same lane, run once more. Equal to `lane` unless that was needed.
  uint64_t lane_again = 0;
  double lane_seconds = 0;
};

/// Why an audit has failed.
struct Mismatch {
  /// Empty if the opinions cannot tell.
  std::vector<int> faulty_ranks;
  std::string finding;
};

/// Empty if all agree. A rank is faulty if it is against a majority, or if it alone fails to repeat
/// itself. Different weights explain different gradients, and so are judged first.
std::optional<Mismatch> judge(const std::vector<Opinion>& opinions);

/// Tells a rank that is always slow from one that is held up now and then.
class SlownessWatch {
 public:
  /// Takes the times of all ranks for the same work. Returns for each its least slowdown, against
  /// the median of the others, if it has been slow ten times in a row, and else 0.
  std::vector<double> add(const std::vector<double>& seconds);

 private:
  struct Streak {
    int length = 0;
    double least_slowdown = 0;
  };
  std::vector<Streak> streaks_;
};

/// In an *audit* every rank runs the same lane of the next step, and hashes the result and its own
/// replica of the state. So each is checked against all others, in the time of one lane. The rows
/// of sharded tables have no replicas, and are left out.
class Auditor {
 public:
  /// Hashing a large table takes many steps' time, so audits between saves take its slices in turn.
  /// Only kAll has the best weights, which change in an evaluation and not in a step.
  enum class Scope { kSlicesOfTables, kLearner, kAll };

  /// The arguments must outlive it. Collective. Throws if sound ranks could disagree.
  Auditor(comm::World& world, const Hardware& hardware, TrainingState& state, int64_t interval);

  bool is_due() const;
  /// Collective, and changes no state. Tells the launcher of a rank that is faulty or always slow.
  /// Returns what is wrong, and on which ranks, unless nothing is.
  std::optional<std::string> audit(Scope scope);
  /// Of this rank's replica. It needs no other rank.
  uint64_t hash_state(Scope scope) const;

 private:
  void note_times(const std::vector<Opinion>& opinions);
  std::string name_of(int rank) const;

  comm::World& world_;
  Device device_;
  TrainingState& state_;
  int64_t interval_;
  SlownessWatch slowness_;
  std::vector<bool> has_named_slow_;
};

}  // namespace lockstep::job
