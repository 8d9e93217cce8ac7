#include "launcher/supervise/keeper.h"

#include <fmt/core.h>
#include <google/protobuf/text_format.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "base/error.h"
#include "base/local_files.h"
#include "base/process.h"
#include "base/text.h"
#include "launcher/hosts/mpirun.h"
#include "launcher/process/channel.h"
#include "launcher/process/child_process.h"
#include "launcher/process/subreaper.h"
#include "launcher/protocol.pb.h"
#include "launcher/supervise/diagnosis.h"
#include "run/progress.h"
#include "run/run_directory.h"
#include "run/stop_signal.h"

namespace lockstep::launcher {
namespace {

/// Brings a stop signal to a rank, once. The rank's own process may be a shell script around the
/// program that has something to save, and a shell passes no signal on: it dies of most, and sits
/// out a SIGINT until its command has ended.
class StopDelivery {
 public:
  /// Sends the signal. The subreaper must be this process's, and outlive this object.
  StopDelivery(int signal, ChildProcess& rank, const Subreaper& subreaper);

  int signal() const { return signal_; }
  /// Takes the ends of the orphans that have been collected.
  void note_ends(const std::map<pid_t, Termination>& ends);

  /// Call it again and again once the rank's own process has ended. It signals the *heirs*, which
  /// that process has left behind, and is empty until they have ended too. Then it says how the
  /// rank as a whole has ended: a script's commands speak for it.
  std::optional<Termination> settle(const Termination& own_end);
  bool is_waiting_for_heirs() const { return is_waiting_for_heirs_; }

 private:
  void send_once(pid_t process, int signal);

  int signal_;
  const Subreaper& subreaper_;
  /// What a script was running when the signal came.
  std::set<pid_t> commands_;
  std::vector<Termination> command_ends_;
  std::set<pid_t> signalled_;
  std::set<pid_t> with_handler_;
  bool is_waiting_for_heirs_ = false;
};

/// Empty once the process has ended.
std::string program_of(pid_t process) {
  std::error_code ignored;
  return std::filesystem::read_symlink(fmt::format("/proc/{}/exe", process), ignored).filename();
}

/// It ends when its input does. Ended sooner, it would break the program that prints to it.
bool is_tee(pid_t process) { return program_of(process) == "tee"; }

/// Whether `signal` is in one of the sets that the kernel shows for a process.
bool is_in_set(pid_t process, std::string_view label, int signal) {
  std::ifstream status(fmt::format("/proc/{}/status", process));
  uint64_t set = 0;
  for (std::string word; status >> word;) {
    if (word == label) status >> std::hex >> set;
  }
  return (set >> (signal - 1) & 1) != 0;
}
bool ignores(pid_t process, int signal) { return is_in_set(process, "SigIgn:", signal); }
bool catches(pid_t process, int signal) { return is_in_set(process, "SigCgt:", signal); }

/// If `process` is a shell, adds its children, and likewise theirs.
void add_commands(pid_t process, std::set<pid_t>& commands) {
  constexpr std::array kShells = {"sh", "bash", "dash", "zsh", "ksh", "mksh", "busybox"};
  if (std::ranges::count(kShells, program_of(process)) == 0) return;
  for (const pid_t child : children_of(process)) {
    if (!is_tee(child)) commands.insert(child);
    add_commands(child, commands);
  }
}

StopDelivery::StopDelivery(int signal, ChildProcess& rank, const Subreaper& subreaper)
    : signal_(signal), subreaper_(subreaper) {
  add_commands(rank.pid(), commands_);
  // A scheduler's own signal may have ended the script already.
  if (rank.wait(Seconds(0))) commands_ = subreaper_.children();
  rank.send(signal_);
  if (signal_ != SIGINT) return;
  for (const pid_t command : commands_) {
    if (!ignores(command, SIGINT)) send_once(command, SIGINT);
  }
}

void StopDelivery::note_ends(const std::map<pid_t, Termination>& ends) {
  for (const auto& [process, end] : ends) {
    // A command without a handler that ends well has merely come to its end, and saved nothing.
    if (commands_.contains(process) && (!end.succeeded() || with_handler_.contains(process))) {
      command_ends_.push_back(end);
    }
  }
}

std::optional<Termination> StopDelivery::settle(const Termination& own_end) {
  const bool died_of_signal = own_end.signal == signal_;
  std::set<pid_t> heirs = subreaper_.children();
  // A program that has ended by itself has no more use for its helpers.
  std::erase_if(heirs, [&](pid_t heir) { return !died_of_signal && !commands_.contains(heir); });
  // A shell's background commands start with SIGINT ignored.
  for (const pid_t heir : heirs) send_once(heir, ignores(heir, signal_) ? SIGTERM : signal_);
  is_waiting_for_heirs_ = !heirs.empty();
  if (is_waiting_for_heirs_) return std::nullopt;
  if (!died_of_signal && !own_end.succeeded()) return own_end;

  Termination whole = own_end;
  for (const Termination& end : command_ends_) {
    const bool is_by_request = end.shell_code() == Termination::kSignalBase + signal_ ||
                               end.shell_code() == Termination::kSignalBase + SIGTERM;
    if (!is_by_request && !end.succeeded() && end.code != static_cast<int>(ExitCode::kStopped))
      return end;
    if (end.signal == 0) whole = end;
  }
  return whole;
}

void StopDelivery::send_once(pid_t process, int signal) {
  if (is_tee(process) || !signalled_.insert(process).second) return;
  if (catches(process, signal)) with_handler_.insert(process);
  ::kill(process, signal);
}

constexpr Seconds kHeartbeatInterval{0.2};

void copy_board(const progress::Board& board, Heartbeat& beat) {
  // The exit code is written last and read first, so the error that goes with it is whole.
  if (board.exit_code >= 0) beat.set_exit_code(board.exit_code);
  beat.set_work(board.work);
  beat.set_phase(static_cast<int>(board.phase.load()));
  if (board.step >= 0) {
    beat.set_first_step(board.first_step);
    beat.set_step(board.step);
  }
  if (board.checkpoint_step >= 0) beat.set_checkpoint_step(board.checkpoint_step);
  beat.set_training_seconds(board.training_seconds);
  beat.set_waiting_seconds(board.waiting_seconds);
  beat.set_waiting_for(board.waiting_for.get());
  beat.set_own_error(board.own_error.get());
  beat.set_error(board.error.get());
}

/// Zero once the process is gone.
uint64_t cpu_deciseconds(pid_t pid) {
  clockid_t clock = 0;
  timespec used = {};
  if (::clock_getcpuclockid(pid, &clock) != 0 || ::clock_gettime(clock, &used) != 0) return 0;
  return 10 * used.tv_sec + used.tv_nsec / 100'000'000;
}

class Keeper {
 public:
  Keeper(Plan plan, int rank, Channel launcher)
      : plan_(std::move(plan)), rank_(rank), launcher_(std::move(launcher)) {}

  void run() {
    Notice notice;
    notice.mutable_hello()->set_token(plan_.token());
    notice.mutable_hello()->set_rank(rank_);
    if (rank_ == 0)
      notice.mutable_hello()->set_free_port(Listener(Listener::Reach::kThisHost).port());
    launcher_.send(notice);

    while (launcher_.is_open()) {
      // The pipes close a moment before the process can be collected.
      const bool is_ending = is_running() && !output_.is_open() && !errors_.is_open();
      wait_for_input({launcher_.descriptor(), output_.descriptor(), errors_.descriptor()},
                     is_ending ? Seconds(0.002) : kHeartbeatInterval / 4);
      for (Order order; launcher_.receive(order);) obey(order);
      relay(output_.read(), errors_.read());
      if (is_running()) tend_rank();
      if (since_heartbeat_.elapsed() > kHeartbeatInterval) send_heartbeat();
    }
    if (process_) process_->send(SIGKILL);
  }

 private:
  bool is_running() const { return process_ && !state_.has_exit(); }

  void obey(const Order& order) {
    if (order.kind() == Order::START) start(order);
    if (order.kind() == Order::STOP) owed_signal_ = order.signal();
    if (order.kind() == Order::KILL && !state_.has_exit()) kill_rank();
  }

  void start(const Order& order) {
    try {
      if (::chdir(plan_.working_directory().c_str()) != 0) {
        throw InputError("cannot enter {} on {}: {}", plan_.working_directory(), host_name(),
                         describe_errno(errno));
      }
      // In this process, so that the program is looked up in the launcher's PATH.
      for (const auto* variables : {&plan_.variable(), &order.variable()}) {
        for (const std::string& variable : *variables) {
          const size_t equals = variable.find('=');
          ::setenv(variable.substr(0, equals).c_str(), variable.substr(equals + 1).c_str(), 1);
        }
      }
      if (!plan_.is_trainer()) open_log();
      // In one process group, so that whoever kills this one's reaches the rank's helpers too.
      Command command{.words = {order.word().begin(), order.word().end()},
                      .variables = {board_.variable()},
                      .stdout_file = output_.inlet(),
                      .stderr_file = errors_.inlet(),
                      .shares_process_group = true,
                      .orphan_signal = SIGKILL};
      if (order.has_loopback_port()) confine_to_loopback(command, order.loopback_port());
      process_ = std::make_unique<ChildProcess>(command);
      state_.set_pid(process_->pid());
    } catch (const Error& error) {
      state_.set_error(error.what());
      state_.mutable_exit()->set_code(static_cast<int>(error.code()));
    }
    output_.close_inlet();
    errors_.close_inlet();
    send_heartbeat();
  }

  void open_log() {
    log_ = local_file_system().open(RunDirectory(plan_.run_directory()).log(plan_.attempt(), rank_),
                                    FileSystem::Mode::kAppend);
  }

  void tend_rank() {
    const std::map<pid_t, Termination> ends = subreaper_.collect_ended(process_->pid());
    if (stop_) stop_->note_ends(ends);
    std::optional<Termination> termination = process_->wait(Seconds(0));
    // A signal to every process of the job gets here before the launcher's order does.
    if (termination && termination->signal == stop_signal()) owed_signal_ = termination->signal;
    if (owed_signal_ && !stop_ && (!plan_.is_trainer() || board_.get().work > 0)) {
      stop_.emplace(*owed_signal_, *process_, subreaper_);
    }
    if (!termination || waits_for_output(*termination)) return;
    if (stop_) termination = stop_->settle(*termination);
    if (termination) report_exit(*termination, false);
  }

  /// After an orderly end, a helper such as `tee` may still be writing.
  bool waits_for_output(const Termination& termination) {
    constexpr Seconds kTimeToFlush{2};
    if (!since_end_) since_end_.emplace();
    return termination.succeeded() && since_end_->elapsed() < kTimeToFlush &&
           (output_.is_open() || errors_.is_open());
  }

  void kill_rank() {
    const std::optional<Termination> own_end = process_ ? process_->wait(Seconds(0)) : std::nullopt;
    if (process_) {
      process_->send(SIGKILL);
      process_->wait(Seconds(5));
    }
    const bool cuts_heirs_short = stop_ && stop_->is_waiting_for_heirs();
    report_exit(own_end.value_or(Termination{.signal = SIGKILL}),
                /*was_ordered=*/!own_end || cuts_heirs_short);
  }

  void report_exit(const Termination& termination, bool was_ordered) {
    for (const Stopwatch draining;
         draining.seconds() < 1 && relay(output_.read(), errors_.read());) {
    }
    relay(output_.take_rest(), errors_.take_rest());
    state_.mutable_exit()->set_is_by_stop_signal(
        stop_ && termination.shell_code() == Termination::kSignalBase + stop_->signal());
    state_.mutable_exit()->set_code(termination.code);
    state_.mutable_exit()->set_signal(termination.signal);
    state_.mutable_exit()->set_was_ordered(was_ordered);
    state_.set_last_words(last_words(errors_.tail()));
    if (!termination.succeeded()) state_.set_lack_of_space(find_full_scratch_space());
    send_heartbeat();
    subreaper_.kill_all();
  }

  /// Returns whether there was any.
  bool relay(const std::string& standard_output, const std::string& standard_error) {
    Notice output;
    Notice errors;
    output.set_standard_output(standard_output);
    errors.set_standard_error(standard_error);
    if (!output.standard_output().empty()) launcher_.send(output);
    if (!errors.standard_error().empty()) launcher_.send(errors);
    const std::string both = output.standard_output() + errors.standard_error();
    try {
      if (log_) log_->append(both);
    } catch (const RuntimeError& error) {
      log_.reset();
      errors.set_standard_error(fmt::format("warning: {}\n", error.what()));
      launcher_.send(errors);
    }
    return !both.empty();
  }

  void send_heartbeat() {
    if (process_) {
      copy_board(board_.get(), state_);
      if (is_running()) state_.set_is_suspended(process_->is_suspended());
      // Preparing data depends on no other rank, so there computing is progress.
      if (board_.get().phase == progress::Phase::kPreparingData && state_.waiting_for().empty()) {
        state_.set_work(state_.work() + cpu_deciseconds(process_->pid()));
      }
    }
    Notice notice;
    *notice.mutable_heartbeat() = state_;
    launcher_.send(notice);
    since_heartbeat_ = {};
  }

  const Plan plan_;
  const int rank_;
  Channel launcher_;
  Subreaper subreaper_;
  progress::SharedBoard board_;
  OutputPipe output_;
  OutputPipe errors_;
  std::unique_ptr<WritableFile> log_;
  std::unique_ptr<ChildProcess> process_;
  Heartbeat state_;
  Stopwatch since_heartbeat_;
  std::optional<int> owed_signal_;
  std::optional<StopDelivery> stop_;
  std::optional<Stopwatch> since_end_;
};

Channel reach_launcher(const Plan& plan) {
  const bool is_near = plan.launcher_host() == host_name();
  try {
    return Channel::connect(is_near ? kLoopbackAddress : plan.address(), plan.port(),
                            Seconds(plan.lease_seconds()));
  } catch (const RuntimeError& error) {
    throw RuntimeError("{} cannot reach the launcher: {}{}", host_name(), error.what(),
                       is_near ? "" : "; --address sets the name that hosts use for it");
  }
}

}  // namespace

ExitCode keep_rank() {
  // Schedulers signal every process of a job. The rank gets its own copy, and needs time to save.
  catch_stop_signals();
  ::prctl(PR_SET_NAME,
          "lockstep-keeper");  // To kill every `launcher` must leave the one who tidies up.
  Plan plan;
  const std::optional<std::string> text = environment(kPlanVariable);
  const std::optional<int64_t> rank = parse_integer(
      environment("OMPI_COMM_WORLD_RANK").value_or(environment("SLURM_PROCID").value_or("")));
  if (!text || !rank || !google::protobuf::TextFormat::ParseFromString(*text, &plan)) {
    throw InputError("`launcher {}` is for the launcher's own use", kKeeperCommand);
  }
  ::unsetenv(kPlanVariable);
  lift_confinement();
  Keeper(plan, static_cast<int>(*rank), reach_launcher(plan)).run();
  return ExitCode::kFinished;
}

}  // namespace lockstep::launcher
