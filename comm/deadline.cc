#include "comm/deadline.h"

#include <algorithm>
#include <cstdlib>

#include "base/log.h"

namespace lockstep::comm {

RuntimeError deadline_error(Seconds timeout, std::string_view waiting_for) {
  return RuntimeError("gave up after {:g} s of waiting for {}", timeout.count(), waiting_for);
}

ExitDeadline::ExitDeadline(Seconds timeout, std::string waiting_for, ExitCode code)
    : watcher_([this, timeout, code, what = std::move(waiting_for)] {
        constexpr Seconds kLongest{1e8};  // Much more would overflow the clock.
        std::unique_lock lock(mutex_);
        if (cancellation_.wait_for(lock, std::min(timeout, kLongest), [&] { return cancelled_; })) {
          return;
        }
        log::error("{}", deadline_error(timeout, what).what());
        std::_Exit(static_cast<int>(code));
      }) {}

ExitDeadline::~ExitDeadline() {
  {
    const std::scoped_lock lock(mutex_);
    cancelled_ = true;
  }
  cancellation_.notify_one();
  watcher_.join();
}

}  // namespace lockstep::comm
