#include "trainer/job/loss_watch.h"

#include <algorithm>
#include <cmath>

#include "base/group.h"
#include "config/task.h"
#include "trainer/job/objective.h"

namespace lockstep::job {
namespace {

constexpr int kMostExcessOfAStep = 10;
constexpr int kLastingExcess = 25;
constexpr int kFatalExcess = 200;

double loss_of_a_guess(config::Task task, const data::Summary& summary) {
  if (task == config::Task::kRegression) return summary.label_statistics().variance();
  return std::log(static_cast<double>(class_count(task, summary)));
}

}  // namespace

LossWatch::LossWatch(const config::Job& job, const data::Summary& summary,
                     checkpoint::Stability record)
    : loss_of_a_guess_(loss_of_a_guess(config::task_of(job), summary)),
      record_(std::move(record)) {}

double LossWatch::untrained_loss() const {
  return std::max(record_.first_loss(), loss_of_a_guess_);
}

bool LossWatch::is_wreck(double loss) const {
  return record_.first_loss() > 0 && loss >= 2 * untrained_loss();
}

bool LossWatch::stays_high() const { return record_.excess() >= kLastingExcess; }

void LossWatch::add(int64_t step, double loss) {
  if (record_.first_loss() == 0) record_.set_first_loss(loss);
  if (!is_wreck(loss)) {
    if (is_high()) record_.set_excess(record_.excess() - 1);
    if (!is_high()) record_.clear_high_since_step();
    return;
  }
  if (!is_high()) record_.set_high_since_step(step);
  record_.set_excess(record_.excess() +
                     std::min(std::ilogb(loss / untrained_loss()), kMostExcessOfAStep));
  if (record_.excess() < kFatalExcess) return;
  throw SharedError(DivergedError(
      "diverged at step {}: the loss is {:.3g}, and since step {} has been far above the {:.3g} of "
      "an untrained model. Try a lower optimizer.learning_rate, or set optimizer.clip_norm",
      step, loss, record_.high_since_step(), untrained_loss()));
}

}  // namespace lockstep::job
