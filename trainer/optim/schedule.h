#pragma once

#include <cstdint>

namespace lockstep {

namespace config {
class Optimizer;
}

namespace optim {

/// Steps and epochs count from 1.
struct SchedulePosition {
  int64_t step = 1;
  int64_t epoch = 1;
  int64_t total_steps = 1;
};

/// A pure function of the position, so a resumed run has no schedule state to lose.
double learning_rate(const config::Optimizer& settings, const SchedulePosition& position);

}  // namespace optim
}  // namespace lockstep
