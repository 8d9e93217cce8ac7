#include "trainer/optim/schedule.h"

#include <algorithm>
#include <cmath>

#include "config/job.pb.h"

namespace lockstep::optim {

double learning_rate(const config::Optimizer& settings, const SchedulePosition& position) {
  const config::Schedule& schedule = settings.schedule();
  const auto step = static_cast<double>(position.step);
  const auto total = static_cast<double>(position.total_steps);
  const auto warmup = static_cast<double>(schedule.warmup_steps());

  double factor = 1;
  if (step <= warmup) {
    factor = step / warmup;
  } else if (schedule.has_linear()) {
    factor = (total - step + 1) / (total - warmup);
  }
  if (schedule.has_exponential()) {
    const int64_t decays = position.epoch - schedule.exponential().after_epochs();
    factor *= std::pow(schedule.exponential().factor(), std::max<int64_t>(decays, 0));
  }
  return settings.learning_rate() * factor;
}

}  // namespace lockstep::optim
