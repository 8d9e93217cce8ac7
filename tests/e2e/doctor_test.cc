#include <csignal>
#include <filesystem>

#include "base/process.h"
#include "base/text.h"
#include "tests/e2e/loopback_hosts_test.h"
#include "tests/e2e/program_copy.h"

namespace lockstep {

class DoctorTest : public LoopbackHostsTest {
 protected:
  DoctorTest() {
    local_file_system().make_directory(path("store"));
    list_hosts("127.0.0.2 slots=2\n127.0.0.3\n");
  }

  launcher::Command doctor(const Words& flags) const {
    Words words = {program("launcher"),
                   "doctor",
                   "--run_dir",
                   path("store/a"),
                   "--share_gpu",
                   "--device",
                   std::string(to_string(device()))};
    words.insert(words.end(), flags.begin(), flags.end());
    return {words, {temporary_files_here()}};
  }
  launcher::Command doctor_of_hosts(Words flags = {}) const {
    flags.insert(flags.end(), {"--hostfile", path("hosts")});
    return over_loopback(doctor(flags));
  }

  /// The report, which must have `problems`. Nothing may be left of the doctor.
  std::string report_of(const launcher::Command& command, int problems) const {
    const Outcome outcome = Running(command).finish();
    EXPECT_THAT(outcome, ExitsWith(problems == 0 ? 0 : 1, ""));
    EXPECT_THAT(outcome.out,
                HasSubstr(problems == 0 ? "\nno problem" : fmt::format("\n{} problem", problems)));
    expect_nothing_left();
    return outcome.out;
  }

  void expect_nothing_left() const {
    EXPECT_THAT(processes_left(), IsEmpty());
    EXPECT_THAT(local_file_system().list(path("store")), IsEmpty());
    EXPECT_THAT(local_file_system().list(path("")),
                Each(Not(AnyOf(HasSubstr("lockstep-"), HasSubstr("ompi"), HasSubstr("prte")))));
  }

  /// A trainer that first runs `commands`, where $2 is the part of its check.
  std::string trainer_after(const std::string& commands) const {
    return "--trainer=" + write_script("mine", fmt::format("{}\nexec \"{}\" \"$@\"", commands,
                                                           program("trainer")));
  }
};
INSTANTIATE_TEST_SUITE_P(, DoctorTest, testing::Values(Device::kCpu), [](auto&) { return "cpu"; });

using DoctorDeviceTest = DoctorTest;
ON_BOTH_DEVICES(DoctorDeviceTest);

TEST_P(DoctorDeviceTest, FindsNothingWrongWithThisHost) {
  const std::string report = report_of(doctor({"--nproc=2"}), 0);
  EXPECT_THAT(report, HasSubstr("MPI allreduce  the sum is right on all 2 ranks"));
  EXPECT_EQ(report.find("NCCL allreduce the sum is right") != std::string::npos,
            device() == Device::kCuda);
}

TEST_P(DoctorTest, SumsOverAllHostsAndTheSpares) {
  EXPECT_THAT(report_of(doctor_of_hosts({"--nproc=2"}), 0),
              AllOf(HasSubstr("right on all 3 ranks on 127.0.0.2 (2), 127.0.0.3 (1)"),
                    HasSubstr("127.0.0.2, 127.0.0.3: " + path("store/a") + " is shared")));
}

TEST_P(DoctorTest, NeedsAGpuOnlyIfAskedFor) {
  launcher::Command command = doctor({"--device=auto"});
  command.variables.emplace_back("CUDA_VISIBLE_DEVICES=");
  EXPECT_THAT(report_of(command, 0), HasSubstr("none, so the job runs on CPUs"));
  command.words.emplace_back("--device=cuda");
  EXPECT_THAT(report_of(command, 1),
              AllOf(HasSubstr("pass --device cpu"), HasSubstr("the sum is right")));
}

TEST_P(DoctorTest, NamesALostAndASilentHostAndChecksTheRest) {
  list_hosts("127.0.0.2 slots=2\n127.0.0.3\n127.0.0.4\n");
  write_file(path("down-127.0.0.3"), "");
  write_file(path("login-127.0.0.4"), "TMPDIR=$here exec sleep 1000");
  EXPECT_THAT(report_of(doctor_of_hosts({"--hang_timeout=15"}), 2),
              AllOf(HasSubstr("127.0.0.3: not reached"), HasSubstr("no route to 127.0.0.3"),
                    HasSubstr("127.0.0.4: not reached: did not start within 15 s"),
                    HasSubstr("right on all 2 ranks on 127.0.0.2 (2)")));
}

TEST_P(DoctorTest, NoticesAHostWithADirectoryOfItsOwnOrAReadOnlyOne) {
  if (Running({{"unshare", "-rm", "mount", "-t", "tmpfs", "none", path("store")}}).finish().code !=
      0) {
    GTEST_SKIP() << "there are no mount namespaces";
  }
  for (const auto& [mount, message] : {std::pair{"-t tmpfs none", "is not the directory that"},
                                       {R"(--bind -o ro "$0")", "(EROFS)"}}) {
    write_file(
        path("login-127.0.0.3"),
        fmt::format(
            R"(exec unshare -rmu sh -c 'mount {} "$0" && exec sh -c "$1"' "$here/store" "hostname $host; $*")",
            mount));
    EXPECT_THAT(report_of(doctor_of_hosts(), 1),
                AllOf(HasSubstr("PROBLEM  run directory  127.0.0.3: "), HasSubstr(message),
                      HasSubstr("ok       run directory  127.0.0.2: ")));
  }
}

TEST_P(DoctorTest, NoticesAHostWithAnotherTrainer) {
  const std::string other = copy_program(program("trainer"), path("other"));
  local_file_system().open(other, FileSystem::Mode::kAppend)->append("\n# rebuilt\n");
  const std::string flag =
      trainer_after(R"(case $TMPDIR in *.3) exec "${0%/*}/other/bin/trainer" "$@"; esac)");
  EXPECT_THAT(report_of(doctor_of_hosts({flag}), 1),
              HasSubstr("is not the same file as on 127.0.0.2"));
}

TEST_P(DoctorTest, TellsOfATrainerThatFailsOrHangsOrIsNone) {
  EXPECT_THAT(
      report_of(doctor({"--device=auto", trainer_after("echo no libmpi.so >&2; exit 127")}), 1),
      HasSubstr("exited with code 127 after printing: no libmpi.so"));
  EXPECT_THAT(report_of(doctor({"--trainer=true"}), 1), HasSubstr("ended without a report"));
  EXPECT_THAT(
      report_of(doctor_of_hosts({"--hang_timeout=15",
                                 trainer_after("[ $2$RANK = collectives2 ] && exec sleep 1000")}),
                1),
      HasSubstr("MPI allreduce  did not finish within 15 s on 127.0.0.3\n"));
}

TEST_P(DoctorTest, NamesAnMpirunThatIsMissingOrNotTheTrainers) {
  launcher::Command command = doctor({});
  command.variables.push_back("PATH=" + path(""));
  EXPECT_THAT(report_of(command, 1), HasSubstr("no program \"mpirun\" in PATH"));
  write_script("mpirun",
               fmt::format(R"sh([ "$1" = --version ] && exec echo "mpirun (Open MPI) 3.1.6"
      exec "{}" "$@")sh",
                           launcher::find_program("mpirun")));
  command.variables.back() += ':' + environment("PATH").value_or("");
  EXPECT_THAT(report_of(command, 1), HasSubstr("mpirun is of Open MPI 3.1.6"));
}

TEST_P(DoctorTest, LeavesNothingWhenItIsStoppedOrKilled) {
  for (const int signal : {SIGINT, SIGKILL}) {
    Running running(doctor({trainer_after("exec sleep 1000")}));
    wait_until("the trainer", [&] { return !descendants_named(running.pid(), "sleep").empty(); });
    EXPECT_THAT(local_file_system().list(path("store")), Not(IsEmpty()));
    running.send(signal);
    EXPECT_EQ(running.finish().code, signal == SIGINT ? 1 : 128 + SIGKILL);
    expect_nothing_left();
  }
}

TEST_P(DoctorTest, TakesAJobsCommandLineAndLeavesTheRunningJobAlone) {
  launcher::Command command =
      launcher("a", {"train.epochs=100000000", "checkpoint.every_steps=0", "data.valid="}, 2);
  Running job(command);
  wait_for_progress("a");
  command.words.insert(command.words.begin() + 1, "doctor");
  const Outcome outcome = Running(command).finish();
  EXPECT_THAT(outcome, Succeeds());
  EXPECT_THAT(outcome.out, HasSubstr("a job is running in it"));
  EXPECT_THAT(local_file_system().list(path("a")), Each(Not(HasSubstr("doctor"))));
  EXPECT_THAT(local_file_system().list(path("a/logs")),
              ElementsAre("attempt-001-rank-0.log", "attempt-001-rank-1.log"));
  job.send(SIGTERM);
  EXPECT_THAT(job.finish(), ExitsWith(75, "stopped by"));
  EXPECT_EQ(status("a").restarts, 0);
}

TEST_P(DoctorTest, MistakesInItsFlagsExitTwoAndABadDirectoryIsAFinding) {
  for (const auto& [flags, message] : {std::pair{Words{"runs/a"}, "only with --config"},
                                       {{"--", "true"}, "takes no program"},
                                       {{"--grace=5"}, "--grace has no bearing"},
                                       {{"--hang_timeout=0"}, "must be at least 1"}}) {
    EXPECT_THAT(Running(doctor(flags)).finish(), ExitsWith(2, message));
  }
  EXPECT_THAT(report_of(doctor({"--run_dir", path("job.pbtxt/a")}), 1),
              HasSubstr("job.pbtxt is not a directory"));
}

TEST_P(DoctorTest, TheLaunchersVersionNamesItsMpirunAndItsTrainersLibraries) {
  EXPECT_THAT(
      split_list(Running({{program("launcher"), "--version"}}).finish().out, '\n'),
      testing::IsSupersetOf({testing::StartsWith("Lockstep " + build_id()),
                             testing::StartsWith("mpirun: Open MPI "),
                             testing::StartsWith("trainer: " + program("trainer")),
                             testing::StartsWith("MPI: Open MPI v"), testing::StartsWith("CUDA")}));
}

}  // namespace lockstep
