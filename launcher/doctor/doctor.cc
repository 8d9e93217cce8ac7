#include "launcher/doctor/doctor.h"

#include <google/protobuf/text_format.h>
#include <unistd.h>

#include <climits>
#include <filesystem>
#include <future>
#include <list>
#include <set>
#include <thread>

#include "base/file_system.h"
#include "base/local_files.h"
#include "base/process.h"
#include "base/text.h"
#include "launcher/doctor/checks.h"
#include "launcher/doctor/probes.h"
#include "launcher/process/subreaper.h"
#include "launcher/supervise/diagnosis.h"
#include "launcher/supervise/rank_group.h"
#include "run/run_directory.h"
#include "run/stop_signal.h"
#include "run/supervision.h"

namespace lockstep::launcher {
namespace {

/// A short command for one or more ranks. They start as a job's do, under keepers, and so meet the
/// same obstacles.
struct RemoteCommand {
  Hosts placement;
  std::vector<std::string> words;
};

struct RemoteCommandResult {
  /// Empty if every rank exited with code 0 in time. It may have several lines.
  std::string trouble;
  /// What the first rank printed.
  std::string output;
};

Plan plan_command(const HostOptions& options, const RemoteCommand& command, Seconds patience) {
  // A keeper behind a firewall gives up in time to say so.
  Plan plan = make_plan(options, command.words, /*lease=*/patience / 2);
  plan.set_is_trainer(true);  // It must leave no log.
  plan.set_uses_mpi(true);
  return plan;
}

class RunningCommand {
 public:
  RunningCommand(const HostOptions& options, const RemoteCommand& command, Seconds patience,
                 const std::string& scratch)
      : patience_(patience),
        group_(options.site(command.placement, scratch, /*is_trial=*/true),
               plan_command(options, command, patience),
               [this](int rank, int descriptor, const std::string& bytes) {
                 constexpr size_t kMostBytes = size_t{1} << 20;
                 if (rank == RankGroup::kStarter) return;
                 if (descriptor == STDERR_FILENO && errors_.size() < kMostBytes) errors_ += bytes;
                 if (descriptor == STDOUT_FILENO && rank == 0 && result_.output.size() < kMostBytes)
                   result_.output += bytes;
               }) {}

  /// Returns whether it is over.
  bool advance() {
    if (is_over_) return true;
    group_.poll(Seconds(0));
    std::string trouble = find_failure();
    if (trouble.empty() && !std::ranges::all_of(group_.ranks(), &RankState::is_gone)) {
      if (running_.elapsed() < patience_) return false;
      trouble = explain_delay();
    }
    group_.dismiss();
    if (!trouble.empty()) {
      result_.trouble = with_excerpt(trouble, errors_ + '\n' + group_.starter_words());
    }
    return is_over_ = true;
  }

  const RemoteCommandResult& result() const { return result_; }

 private:
  /// Empty while nothing has failed.
  std::string find_failure() {
    if (!group_.has_started()) return group_.failure_to_start(patience_);
    for (const RankState& rank : group_.ranks()) {
      if (!is_failure(outcome_of(rank, false).value_or(ExitCode::kFinished))) continue;
      const std::string who =
          group_.ranks().size() == 1 ? "" : fmt::format("rank {} on {}: ", rank.rank, rank.host);
      return who + how_it_ended(rank);
    }
    return group_.starter_end();
  }

  std::string explain_delay() const {
    std::set<std::string> late;
    for (const RankState& rank : group_.ranks()) {
      const bool is_late = group_.has_started() ? !rank.is_gone() && rank.last.waiting_for().empty()
                                                : rank.link == RankState::Link::kAwaited;
      if (is_late && group_.ranks().size() > 1) late.insert(rank.host);
    }
    return fmt::format("did not {} within {:g} s{}{}", group_.has_started() ? "finish" : "start",
                       patience_.count(), late.empty() ? "" : " on ",
                       join({late.begin(), late.end()}));
  }

  Seconds patience_;
  std::string errors_;
  RemoteCommandResult result_;
  RankGroup group_;
  Stopwatch running_;
  bool is_over_ = false;
};

/// Runs the commands side by side, and ends those that outlast `patience`. The starters' files go
/// in `scratch`. Throws a RuntimeError on a stop signal.
std::vector<RemoteCommandResult> run_remote_commands(const HostOptions& options,
                                                     const std::vector<RemoteCommand>& commands,
                                                     Seconds patience, const std::string& scratch) {
  const Subreaper subreaper;  // For an ssh that still waits for its host.
  std::list<RunningCommand> running;
  for (const RemoteCommand& command : commands) {
    const std::string own = join_path(scratch, std::to_string(running.size()));
    local_file_system().remove_all(own);
    local_file_system().make_directory(own);
    running.emplace_back(options, command, patience, own);
  }
  while (std::ranges::count_if(running, &RunningCommand::advance) < std::ssize(running)) {
    if (const auto signal = stop_signal())
      throw RuntimeError("stopped by {}", signal_name(*signal));
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  std::vector<RemoteCommandResult> results;
  for (const RunningCommand& command : running) results.push_back(command.result());
  return results;
}

/// A running job may remove any of them meanwhile.
uint64_t largest_checkpoint_bytes(const RunDirectory& run) {
  namespace fs = std::filesystem;
  uint64_t largest = 0;
  std::error_code error;
  for (const auto& checkpoint : fs::directory_iterator(run.checkpoints(), error)) {
    uint64_t total = 0;
    for (const auto& file : fs::directory_iterator(checkpoint, error)) {
      const uint64_t bytes = file.file_size(error);
      if (!error) total += bytes;
    }
    largest = std::max(largest, total);
  }
  return largest;
}

template <class Facts>
Answer<Facts> read_answer(const RemoteCommandResult& result) {
  Answer<Facts> answer{.trouble = result.trouble};
  google::protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);  // Of another build, which is a finding of its own.
  bool has_facts = false;
  for (const std::string& line : split_list(result.output, '\n')) {
    if (!line.starts_with(kFactMark)) continue;
    has_facts |= parser.MergeFromString(line.substr(kFactMark.size()), &answer.facts);
  }
  if (!has_facts && answer.trouble.empty()) answer.trouble = "ended without a report";
  return answer;
}

/// Each host with the ranks that a job would give it, and a spare with one.
std::vector<HostFacts> list_hosts(const HostOptions& options) {
  const Hosts placement = place(options.hosts, options.most_ranks.value_or(INT_MAX));
  std::vector<HostFacts> hosts;
  for (size_t i = 0; i < options.hosts.size(); ++i) {
    hosts.push_back({i < placement.size() ? placement[i] : Host{options.hosts[i].name}});
  }
  return hosts;
}

class Doctor {
 public:
  explicit Doctor(const Setup& setup)
      : setup_(setup),
        cluster_{.setup = setup, .build = build_id()},
        probe_(std::make_shared<StorageProbe>(setup.run_dir)),
        on_death_([this] {
          local_file_system().remove_all(scratch_.path());
          probe_->remove();
        }) {}
  Doctor(const Doctor&) = delete;
  Doctor& operator=(const Doctor&) = delete;
  ~Doctor() {
    if (is_storage_stuck_) return;
    with_storage([](StorageProbe& probe) {
      probe.remove();
      return true;
    });
  }

  ClusterFacts run() {
    examine_run_directory();
    if (setup_.hosts.starter != Starter::kSrun && !examine_mpirun()) return cluster_;
    cluster_.hosts = list_hosts(setup_.hosts);
    examine_systems();
    examine_trainers();
    examine_collectives();
    return cluster_;
  }

 private:
  /// Makes file calls, which a dead server would block for good, on a thread that may be left
  /// behind. So `work` must own all that it uses. If it fails, that is the run directory's trouble,
  /// and the result is empty.
  template <class Work, class Result = std::invoke_result_t<Work, StorageProbe&>>
  Result with_storage(Work work) {
    try {
      std::packaged_task<Result()> task(
          [work = std::move(work), probe = probe_] { return work(*probe); });
      std::future<Result> result = task.get_future();
      std::thread(std::move(task)).detach();
      constexpr Seconds kLongest{1e8};  // Much more would overflow the clock.
      if (result.wait_for(std::min(setup_.patience, kLongest)) == std::future_status::ready)
        return result.get();
      is_storage_stuck_ = true;
      cluster_.run_directory.trouble =
          fmt::format("did not answer within {:g} s", setup_.patience.count());
    } catch (const std::exception& error) {
      cluster_.run_directory.trouble = error.what();
    }
    return {};
  }

  bool has_probe() const { return cluster_.run_directory.trouble.empty(); }

  void examine_run_directory() {
    const RunDirectoryFacts found =
        with_storage([run = RunDirectory(setup_.run_dir)](StorageProbe& probe) {
          RunDirectoryFacts facts{.is_in_use = run.is_claimed(),
                                  .checkpoint_bytes = largest_checkpoint_bytes(run)};
          try {
            run.refuse_if_foreign(local_file_system());
            probe.create();
          } catch (const Error& error) {
            facts.trouble = error.what();
          }
          return facts;
        });
    if (has_probe()) cluster_.run_directory = found;
  }

  bool examine_mpirun() {
    try {
      cluster_.mpirun = {.facts = find_mpirun(setup_.patience)};
      return true;
    } catch (const Error& error) {
      cluster_.mpirun = {.trouble = error.what()};
      return false;
    }
  }

  /// Each host has a starter of its own, so that a lost one holds up no other.
  void examine_systems() {
    std::vector<RemoteCommand> commands;
    for (const HostFacts& node : cluster_.hosts) {
      commands.push_back({{{node.host.name}},
                          {executable_path(), kExamineCommand, node.host.name,
                           has_probe() ? probe_->path() : ""}});
    }
    const std::vector<RemoteCommandResult> results = send(commands);
    for (size_t i = 0; i < results.size(); ++i) {
      HostFacts& node = cluster_.hosts[i];
      node.system = read_answer<SystemFacts>(results[i]);
      node.is_reached = node.system.facts.has_shared_memory();
      if (!node.is_reached || !has_probe()) continue;
      node.writes_arrive = with_storage(
          [host = node.host.name](StorageProbe& probe) { return probe.has_heard_from(host); });
    }
  }

  void examine_trainers() {
    const bool looks_for_gpus = setup_.device != config::DeviceChoice::kCpu;
    std::vector<RemoteCommand> commands;
    for (const HostFacts& node : cluster_.hosts) {
      if (!node.is_reached) continue;
      commands.push_back({{{node.host.name}}, self_check("libraries", looks_for_gpus)});
    }
    const std::vector<RemoteCommandResult> results = send(commands);
    auto result = results.begin();
    for (HostFacts& node : cluster_.hosts) {
      if (node.is_reached) node.trainer = read_answer<TrainerFacts>(*result++);
    }
  }

  void examine_collectives() {
    const Hosts placement = cluster_.working_hosts();
    if (placement.empty()) return;
    cluster_.collectives = read_answer<CollectiveFacts>(
        send({{placement, self_check("collectives", may_try_gpus(cluster_))}}).front());
  }

  std::vector<std::string> self_check(const std::string& part, bool on_gpus) const {
    return {setup_.trainer, kSelfCheckFlag, part, on_gpus ? "--device=cuda" : "--device=cpu",
            fmt::format("--share_gpu={}", setup_.share_gpu)};
  }

  std::vector<RemoteCommandResult> send(const std::vector<RemoteCommand>& commands) const {
    return run_remote_commands(setup_.hosts, commands, setup_.patience, scratch_.path());
  }

  const Setup& setup_;
  ClusterFacts cluster_;
  TemporaryDirectory scratch_;
  std::shared_ptr<StorageProbe> probe_;
  OnParentDeath on_death_;
  bool is_storage_stuck_ = false;
};

}  // namespace

ClusterFacts examine(const Setup& setup) { return Doctor(setup).run(); }

}  // namespace lockstep::launcher
