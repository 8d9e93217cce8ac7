#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <set>

#include "base/text.h"
#include "launcher/process/subreaper.h"
#include "tests/e2e/job_test.h"

namespace lockstep {

/// What a job opens to the network, and what it makes of broken streams and full scratch space.
class SurroundingsTest : public JobTest {
 protected:
  /// `script` runs the command as "$@".
  static launcher::Command through(const std::string& script, launcher::Command command) {
    command.words.insert(command.words.begin(), {"sh", "-c", script, "sh"});
    return command;
  }

  /// The local addresses, in the kernel's hex, on which `process` and its descendants listen.
  static Words listening_addresses(pid_t process) {
    std::set<std::string> files;
    std::error_code ignored;
    for (const auto& entry :
         std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", process), ignored)) {
      files.insert(std::filesystem::read_symlink(entry, ignored));
    }
    Words addresses;
    const std::string table = process_file(process, "net/tcp") + process_file(process, "net/tcp6");
    for (const std::string& line : split_list(table, '\n')) {
      const Words fields = split_list(line, ' ');
      if (fields.at(3) == "0A" && files.contains("socket:[" + fields.at(9) + ']'))
        addresses.push_back(fields[1].substr(0, fields[1].find(':')));
    }
    for (const pid_t child : launcher::children_of(process))
      std::ranges::copy(listening_addresses(child), std::back_inserter(addresses));
    return addresses;
  }
  static auto is_loopback() {
    return AnyOf("0100007F", "0000000000000000FFFF00000100007F",
                 "00000000000000000000000001000000");
  }

  /// With a tmpfs of `size` on `folder`, for this command alone.
  static launcher::Command with_small(const std::string& folder, const std::string& size,
                                      launcher::Command command) {
    command =
        through(fmt::format(R"(mount -t tmpfs -o size={} small '{}' && exec "$@")", size, folder),
                std::move(command));
    command.words.insert(command.words.begin(), {"unshare", "--map-root-user", "--mount"});
    return command;
  }
  static bool may_mount() {
    return Running(with_small("/dev/shm", "1m", {{"true"}})).finish().code == 0;
  }

  const Words endless_ = {"train.epochs=100000000", "checkpoint.every_steps=0"};
};
INSTANTIATE_TEST_SUITE_P(, SurroundingsTest, testing::Values(Device::kCpu),
                         [](auto&) { return "cpu"; });

TEST_P(SurroundingsTest, AJobWhoseHostfileNamesOnlyThisHostListensOnLoopback) {
  Words flags = endless_;
  flags.insert(flags.end(), {"--hostfile", write_file(path("hosts"), "localhost slots=3\n")});
  launcher::Command command = launcher("a", flags, 3);
  command.variables.emplace_back("OMPI_MCA_plm_rsh_agent=false");
  Running job(command);
  wait_for_progress("a");
  EXPECT_THAT(listening_addresses(job.pid()), AllOf(Not(IsEmpty()), Each(is_loopback())));
  job.send(SIGTERM);
  EXPECT_THAT(job.finish(), ExitsWith(75, ""));
}

TEST_P(SurroundingsTest, TheTrainerListensNowhereAloneOrUnderABareMpirun) {
  for (const int ranks : {0, 2}) {
    const std::string run = std::to_string(ranks);
    launcher::Command command = trainer(run, endless_, ranks);
    std::erase_if(command.variables, [](const std::string& variable) {
      return variable.starts_with("OMPI_MCA_btl=") || variable.starts_with("OMPI_MCA_pml=");
    });
    Running job(command);
    const pid_t rank = wait_for_progress(run).ranks.at(0).pid;
    EXPECT_THAT(listening_addresses(rank), IsEmpty());
    kill(rank, SIGTERM);
    EXPECT_THAT(job.finish(), ExitsWith(75, ""));
  }
}

TEST_P(SurroundingsTest, AProgramIsPointedAtLoopbackAndKeepsItsOwnSettings) {
  launcher::Command command = launcher_over(
      "a", {"--nproc=2"},
      {"sh", "-c",
       "[ $RANK = 0 ] || echo $GLOO_SOCKET_IFNAME $NCCL_SOCKET_IFNAME ${LD_PRELOAD-none}"});
  command.removed_variables = {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "LD_PRELOAD"};
  EXPECT_EQ(Running(command).finish().out, "lo lo none\n");
  command.variables.insert(
      command.variables.end(),
      {"NCCL_SOCKET_IFNAME=ib0", "LD_PRELOAD=libm.so.6", "ASAN_OPTIONS=verify_asan_link_order=0"});
  EXPECT_EQ(Running(command).finish().out, "lo ib0 libm.so.6\n");
}

TEST_P(SurroundingsTest, AProgramsStoreIsBoundToLoopbackAndItsOtherPortsAsItAsks) {
  // It binds to every address, and does not listen.
  const std::string binder = R"(use Socket;
      for my $port ($ENV{MASTER_PORT}, 0) {
        socket(my $socket, AF_INET, SOCK_STREAM, 0);
        bind($socket, pack_sockaddr_in($port, INADDR_ANY)) or die $!;
        print inet_ntoa((unpack_sockaddr_in(getsockname($socket)))[1]), "\n";
      })";
  if (Running({{"sh", "-c", "perl -MSocket -e1"}}).finish().code != 0) GTEST_SKIP() << "no Perl";
  EXPECT_EQ(Running(launcher_over("a", {"--nproc=1"}, {"perl", "-e", binder})).finish().out,
            "127.0.0.1\n0.0.0.0\n");
}

TEST_P(SurroundingsTest, ClosedStreamsChangeNothingOfARun) {
  const std::string closed = R"(exec "$@" <&- >&- 2>&-)";
  ASSERT_THAT(train("calm", {}, 2), Succeeds());
  EXPECT_THAT(Running(through(closed, launcher("a", {}, 2))).finish(), Succeeds());
  expect_identical("a", "calm");
  EXPECT_THAT(Running(through(closed, trainer("b"))).finish(), Succeeds());
  for (const char* lock : {"a/.lock", "b/.lock"})
    EXPECT_THAT(split_list(read_file(path(lock)), '\n'), testing::SizeIs(testing::Le(1)));
}

TEST_P(SurroundingsTest, AnAnswerThatCannotBeWrittenIsAFailure) {
  ASSERT_THAT(train("a"), Succeeds());
  const std::vector<launcher::Command> commands = {
      {{program("trainer"), "predict", "--model", path("a/model"), "--input",
        write_rows("new.csv", 3)}},
      {{program("launcher"), "status", path("a")}},
      launcher("b", {"--dry_run"}, 1)};
  for (const launcher::Command& command : commands)
    EXPECT_THAT(Running(through(R"(exec "$@" >&-)", command)).finish(), ExitsWith(1, "EBADF"));
}

TEST_P(SurroundingsTest, AMessageThatNobodyReadsKillsNoCommand) {
  ASSERT_EQ(::mkfifo(path("pipe").c_str(), 0600), 0);
  const std::string unread = fmt::format(R"(exec 3<>'{0}' 2>'{0}' 3<&-; exec "$@")", path("pipe"));
  EXPECT_EQ(
      Running(through(unread, {{program("trainer"), "init", path("none.csv")}})).finish().code, 2);
  EXPECT_THAT(Running(through(unread, launcher("a", {}, 2))).finish(), Succeeds());
}

TEST_P(SurroundingsTest, FullSharedMemoryIsNamed) {
  if (!may_mount()) GTEST_SKIP() << "user namespaces are not allowed";
  launcher::Command bare = trainer("a", {}, 2);
  std::erase_if(bare.variables, [](const std::string& variable) {
    return variable.starts_with("OMPI_MCA_btl_vader_backing_directory=");
  });
  EXPECT_THAT(Running(with_small("/dev/shm", "3m", bare)).finish(), ExitsWith(1, "--shm-size"));

  const launcher::Command filler =
      launcher_over("b", {"--nproc=1", "--max_restarts=0"},
                    {"sh", "-c", "cat /dev/zero >/dev/shm/batch 2>&-; ulimit -c 0; kill -BUS $$"});
  EXPECT_EQ(Running(with_small("/dev/shm", "3m", filler)).finish().code, 1);
  EXPECT_THAT(status("b").error, HasSubstr("was killed by SIGBUS; note that /dev/shm on"));
}

TEST_P(SurroundingsTest, ATemporaryDirectoryWithoutRoomIsNamed) {
  if (!may_mount()) GTEST_SKIP() << "user namespaces are not allowed";
  local_file_system().make_directory(path("small"));
  for (const std::string size : {"4k", "10m"}) {
    launcher::Command command = launcher("a", {"--max_restarts=0"}, 3);
    command.variables = {"TMPDIR=" + path("small")};
    EXPECT_EQ(Running(with_small(path("small"), size, command)).finish().code, 1) << size;
    EXPECT_THAT(status("a").error, AllOf(HasSubstr(path("small")), HasSubstr("set TMPDIR")))
        << size;
  }
}

}  // namespace lockstep
