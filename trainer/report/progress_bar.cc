#include "trainer/report/progress_bar.h"

#include <unistd.h>

#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "checkpoint/describe.h"

namespace lockstep::job {

ProgressBar::ProgressBar(int64_t steps_done, int64_t total_steps)
    : on_terminal_(::isatty(STDERR_FILENO) != 0 || environment("LOCKSTEP_TERMINAL")),
      first_step_(steps_done),
      step_(steps_done),
      total_steps_(total_steps) {}

ProgressBar::~ProgressBar() { log::set_status_line(""); }

void ProgressBar::advance(int64_t examples, double loss) {
  ++step_;
  examples_ += examples;
  if (since_shown_.seconds() < (on_terminal_ ? 0.1 : 10)) return;
  since_shown_ = {};

  const double seconds = since_start_.seconds();
  const double left = seconds * static_cast<double>(total_steps_ - step_) /
                      static_cast<double>(step_ - first_step_);
  const std::string figures =
      fmt::format("{}/{}  loss {}  {:.0f} examples/s  {} left", step_, total_steps_,
                  checkpoint::format_metric(loss), static_cast<double>(examples_) / seconds,
                  format_duration(left));
  if (!on_terminal_) {
    log::info("step {}", figures);
    return;
  }
  constexpr int64_t kWidth = 16;  // The whole line must fit 80 columns, or it cannot be redrawn.
  log::set_status_line(fmt::format("[{:.<{}}] {}", std::string(kWidth * step_ / total_steps_, '#'),
                                   kWidth, figures));
}

}  // namespace lockstep::job
