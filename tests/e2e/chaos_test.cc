// One run under a seeded series of faults must end in the bytes of a calm run.
//
//   LOCKSTEP_CHAOS_FAULTS   how many; by default, one of each kind
//   LOCKSTEP_CHAOS_SEED     fixes their order, their victims and the rank counts

#include <fcntl.h>
#include <sys/mman.h>

#include <csignal>
#include <map>
#include <thread>

#include "base/process.h"
#include "base/text.h"
#include "run/progress.h"
#include "run/stop_signal.h"
#include "tests/e2e/job_test.h"

namespace lockstep {
namespace {

using progress::Phase;

struct Fault {
  enum class Target { kRank, kMpirun, kLauncher };
  Target target;
  int signal;
  Phase phase = Phase::kTraining;
};

std::vector<Fault> each_kind_of_fault() {
  using Target = Fault::Target;
  std::vector<Fault> faults = {{Target::kRank, SIGTERM},
                               {Target::kMpirun, SIGKILL},
                               {Target::kLauncher, SIGTERM},
                               {Target::kLauncher, SIGKILL},
                               {Target::kLauncher, SIGKILL, Phase::kSaving}};
  for (const Phase phase :
       {Phase::kStarting, Phase::kTraining, Phase::kEvaluating, Phase::kSaving}) {
    for (const int signal : {SIGKILL, SIGSTOP}) faults.push_back({Target::kRank, signal, phase});
  }
  return faults;
}

/// A view of a rank's progress board, through the descriptor that it inherited. Null if it is gone.
std::shared_ptr<const progress::Board> board_of(pid_t rank) {
  for (const std::string& variable : split_list(process_file(rank, "environ"), '\0')) {
    if (!variable.starts_with("LOCKSTEP_BOARD_FD=")) continue;
    const std::string path =
        fmt::format("/proc/{}/fd/{}", rank, variable.substr(variable.find('=') + 1));
    const FileDescriptor memory(::open(path.c_str(), O_RDONLY));
    void* board = ::mmap(nullptr, sizeof(progress::Board), PROT_READ, MAP_SHARED, memory.get(), 0);
    if (board == MAP_FAILED) break;
    return {static_cast<const progress::Board*>(board),
            [board](const progress::Board*) { ::munmap(board, sizeof(progress::Board)); }};
  }
  return nullptr;
}

int64_t chaos_setting(const char* name, int64_t otherwise) {
  return parse_integer(environment(name).value_or("")).value_or(otherwise);
}

}  // namespace

class ChaosTest : public JobTest {
 protected:
  /// More epochs change nothing of the earlier ones: the rate is constant, and they come in threes,
  /// so the last step, which is always evaluated, would have been anyway.
  Words job_settings() const {
    return {fmt::format("train.epochs={}", epochs_),
            "train.lanes=4",
            "train.eval_every=3",
            "optimizer.schedule.constant={}",
            "optimizer.learning_rate=0.002",
            "data.valid=" + path("many.csv")};
  }

  /// Starts the launcher again, as a scheduler would, on another number of ranks.
  void submit() {
    ranks_ = 1 + static_cast<int>((ranks_ + random_() % 3) % 4);
    Words arguments = job_settings();
    arguments.insert(arguments.end(),
                     {device() == Device::kCpu ? "--hang_timeout=3" : "--hang_timeout=20",
                      "--max_restarts=10", "--threads=1"});
    job_ = std::make_unique<Running>(launcher("chaos", arguments, ranks_));
    ++tally_["launches, each on another rank count"];
  }

  /// If the run has finished with faults still to come, makes it longer.
  bool extend_if_finished() {
    if (!job_->has_ended()) return false;
    if (const Outcome outcome = job_->finish(); outcome.code != 0) {
      throw RuntimeError("the launcher exited with code {}:\n{}", outcome.code, outcome.err);
    }
    epochs_ += 24;
    submit();
    return true;
  }

  /// A rank of an attempt that no fault has hit yet.
  pid_t pick_rank(size_t choice) {
    std::vector<pid_t> ranks;
    wait_until("a new attempt", [&] {
      extend_if_finished();
      const std::vector<pid_t> found = descendants_named(job_->pid(), "mpirun");
      if (found.empty() || found[0] == struck_mpirun_) return false;
      mpirun_ = found[0];
      ranks = descendants_named(mpirun_, "trainer");
      return std::ssize(ranks) == ranks_;
    });
    return ranks[choice % ranks.size()];
  }

  /// Leaves the rank suspended in `phase`; past start-up, only after its attempt has made a
  /// checkpoint. Returns false if it ended first.
  static bool catch_in(pid_t rank, Phase phase) {
    const auto board = board_of(rank);
    const auto is_there = [&] {
      return board->phase == phase && (phase == Phase::kStarting || board->checkpoint_step >= 0);
    };
    for (const Stopwatch waited; board && !process_file(rank, "cmdline").empty();) {
      if (waited.seconds() > 120) throw RuntimeError("no rank came to {}", to_string(phase));
      if (is_there()) {
        kill(rank, SIGSTOP);
        wait_until("the rank to stop", [&] {
          return process_file(rank, "stat").find(") T") != std::string::npos ||
                 process_file(rank, "cmdline").empty();
        });
        if (is_there()) return true;
        kill(rank, SIGCONT);
      }
      if (phase == Phase::kStarting) return false;
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return false;
  }

  void inflict(const Fault& fault) {
    const size_t choice = random_();
    pid_t rank = pick_rank(choice);
    while (!catch_in(rank, fault.phase)) {
      // A start-up that was missed comes again only with another attempt.
      if (fault.phase == Phase::kStarting && !process_file(rank, "cmdline").empty())
        kill(rank, SIGKILL);
      struck_mpirun_ = mpirun_;
      rank = pick_rank(choice);
    }
    struck_mpirun_ = mpirun_;
    const auto index = static_cast<size_t>(fault.target);
    const std::array victims = {rank, mpirun_, job_->pid()};
    if (fault.target != Fault::Target::kRank) kill(rank, SIGCONT);
    kill(victims.at(index), fault.signal);
    if (fault.target == Fault::Target::kRank && fault.signal == SIGTERM) kill(rank, SIGCONT);
    ++tally_[fmt::format("{} to {} in {}", signal_name(fault.signal),
                         std::array{"a rank", "mpirun", "the launcher"}.at(index),
                         to_string(fault.phase))];

    if (fault.target != Fault::Target::kLauncher && fault.signal != SIGTERM) return;
    const Outcome outcome = job_->finish();
    // The run may have finished just then.
    ASSERT_THAT(outcome,
                AnyOf(Succeeds(), ExitsWith(fault.signal == SIGTERM ? 75 : 128 + SIGKILL, "")));
    ASSERT_THAT(processes_left(), IsEmpty());
    submit();
  }

  std::mt19937 random_{static_cast<uint32_t>(chaos_setting("LOCKSTEP_CHAOS_SEED", 1))};
  int epochs_ = 48;
  int ranks_ = 1;
  std::unique_ptr<Running> job_;
  pid_t mpirun_ = 0;
  pid_t struck_mpirun_ = 0;
  std::map<std::string, int> tally_;
};
ON_BOTH_DEVICES(ChaosTest);

TEST_P(ChaosTest, EndsInTheCalmRunsBytes) {
  write_unseen_rows("many.csv", 1100);
  std::vector<Fault> deck = each_kind_of_fault();
  const int64_t faults = chaos_setting("LOCKSTEP_CHAOS_FAULTS", std::ssize(deck));
  submit();
  for (int64_t count = 0; count < faults; ++count) {
    if (count % deck.size() == 0) std::ranges::shuffle(deck, random_);
    ASSERT_NO_FATAL_FAILURE(inflict(deck[count % deck.size()])) << "fault " << count;
  }
  ASSERT_THAT(job_->finish(), Succeeds());
  EXPECT_THAT(processes_left(), IsEmpty());

  ASSERT_THAT(train("calm", job_settings()), Succeeds());
  expect_identical("chaos", "calm");
  Floats each_step(status("chaos").total_steps);
  std::iota(each_step.begin(), each_step.end(), 1);
  EXPECT_EQ(logged("chaos", "train", "step"), each_step);
  fmt::print("{} faults, {} steps, {} restarts\n", faults, each_step.size(),
             status("chaos").restarts);
  for (const auto& [kind, count] : tally_) fmt::print("{:5} {}\n", count, kind);
}

}  // namespace lockstep
