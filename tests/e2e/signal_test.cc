#include <csignal>
#include <thread>

#include "base/stop_signal.h"
#include "tests/e2e/job_test.h"

namespace lockstep {

class SignalTest : public JobTest {
 protected:
  /// Expects a saved stop, with the state that a calm run has at the same step.
  void expect_clean_stop(const std::string& run, const Outcome& outcome, int ranks) const {
    ASSERT_THAT(outcome, ExitsWith(75, "stopped by SIG"));
    const int64_t step = status(run).step;
    EXPECT_EQ(status(run).state, RunStatus::State::kStopped);
    EXPECT_THAT(checkpoints(run), ElementsAre(fmt::format("step-{:09}", step)));
    Words calm = endless_;
    calm.push_back(fmt::format("--stop_at_step={}", step));
    ASSERT_EQ(train(run + "-calm", calm, ranks).code, 75);
    EXPECT_THAT(ckpt({"diff", path(run), path(run + "-calm")}), Succeeds());
  }

  static bool all_end_soon(const RunStatus& running) {
    const auto is_alive = [](const RunStatus::Rank& rank) {
      try {
        return read_file(fmt::format("/proc/{}/stat", rank.pid)).find(") Z") == std::string::npos;
      } catch (const RuntimeError&) {
        return false;
      }
    };
    for (const Stopwatch waited; std::ranges::any_of(running.ranks, is_alive);) {
      if (waited.seconds() > 30) return false;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return true;
  }

  const Words endless_ = {"train.epochs=100000000", "checkpoint.every_steps=0", "data.valid="};
};
ON_BOTH_DEVICES(SignalTest);

TEST_P(SignalTest, EachStopSignalSavesWhetherSentToTheTrainerOrTheLauncher) {
  for (const int signal : {SIGUSR1, SIGTERM, SIGINT}) {
    for (const int ranks : {0, 2}) {
      const std::string run = fmt::format("{}-{}", signal_name(signal), ranks);
      Running job(ranks == 0 ? trainer(run, endless_) : launcher(run, endless_, ranks));
      wait_for_progress(run);
      job.send(signal);
      job.send(signal);
      expect_clean_stop(run, job.finish(), ranks);
    }
  }
}

TEST_P(SignalTest, ASignalToOneRankStopsAllAtTheSameStep) {
  Running job(trainer("a", endless_, 3));
  kill(wait_for_progress("a").ranks.at(2).pid, SIGTERM);
  expect_clean_stop("a", job.finish(), 3);
  EXPECT_EQ(status("a").stop_reason, "SIGTERM");
}

TEST_P(SignalTest, AFrozenRankMakesTheOthersGiveUp) {
  Words job = endless_;
  job.emplace_back(device() == Device::kCpu ? "--collective_timeout=3" : "--collective_timeout=20");
  Running launched(launcher("a", job, 2));
  const RunStatus running = wait_for_progress("a");
  kill(running.ranks.at(1).pid, SIGSTOP);
  EXPECT_THAT(launched.finish(), ExitsWith(1, "s of waiting for"));
  EXPECT_THAT(status("a").error, HasSubstr("gave up"));
  EXPECT_TRUE(all_end_soon(running));
}

TEST_P(SignalTest, KillingARankOrTheLauncherLeavesNoProcessAndNoLock) {
  for (const std::string victim : {"rank", "launcher"}) {
    Running job(launcher(victim, endless_, 2));
    const RunStatus running = wait_for_progress(victim);
    EXPECT_THAT(train(victim, endless_), ExitsWith(2, "another job is using it"));
    if (victim == "rank") {
      kill(running.ranks.at(0).pid, SIGKILL);
    } else {
      job.send(SIGKILL);
    }
    EXPECT_EQ(job.finish().code, victim == "rank" ? 1 : 128 + SIGKILL);
    EXPECT_TRUE(all_end_soon(running));
    Words again = endless_;
    again.emplace_back("--stop_at_step=1");
    EXPECT_THAT(train(victim, again), ExitsWith(75, ""));
  }
}

}  // namespace lockstep
