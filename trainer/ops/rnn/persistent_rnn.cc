#include "trainer/ops/rnn/persistent_rnn.h"

#include <algorithm>

namespace lockstep::gpu {

std::optional<PersistentPlan> plan_persistent(PersistentPlan::Pass pass, Cell cell, int64_t units,
                                              int64_t sequences, Precision precision,
                                              PersistentLimits limits) {
  // Every block of a team reads all of the team's states, so wide slices save traffic. But they
  // also mean few blocks when there are few sequences.
  constexpr int kWidestSlice = 32;
  // A team does its tiles one after the other.
  constexpr int kMostTilesEach = 8;
  if (units == 0 || sequences == 0 || units > int64_t{kWidestSlice} * limits.blocks) return {};

  const auto n = static_cast<int>(units);
  const auto gates = static_cast<int>(gate_count(cell));
  const int64_t tiles = (sequences + PersistentMatrix::kTile - 1) / PersistentMatrix::kTile;
  for (int slice = std::min(kWidestSlice, (n + 3) / 4 * 4); slice > 0; slice -= 4) {
    const PersistentMatrix matrix = pass == PersistentPlan::Pass::kForward
                                        ? PersistentMatrix{gates * slice, n, precision}
                                        : PersistentMatrix{slice, gates * n, precision};
    if (matrix.shared_bytes() > limits.shared_bytes) continue;
    const int slices = (n + slice - 1) / slice;
    const auto teams = static_cast<int>(std::min<int64_t>(limits.blocks / slices, tiles));
    if (tiles > int64_t{kMostTilesEach} * teams) return {};
    return PersistentPlan{slice, slices, teams, matrix};
  }
  return {};
}

}  // namespace lockstep::gpu
