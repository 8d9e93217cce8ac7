#include "run/stop_signal.h"

#include <unistd.h>

#include <thread>

#include "tests/support/checks.h"

namespace lockstep {

// The kernel writes a handler's frame below the stack pointer, even if that is in the heap.
TEST(StopSignal, IsRecordedWithoutRunningAHandlerOnAnyThread) {
  const auto signal_a_worker = [] {
    catch_stop_signals();
    bool stayed_pending = false;
    std::thread([&] {
      ::kill(::getpid(), SIGTERM);
      sigset_t pending;
      sigpending(&pending);
      stayed_pending = sigismember(&pending, SIGTERM) == 1;
    }).join();
    ::_exit(stayed_pending && stop_signal() == SIGTERM && stop_signal() == SIGTERM ? 0 : 1);
  };
  EXPECT_EXIT(signal_a_worker(), testing::ExitedWithCode(0), "");
}

}  // namespace lockstep
