#include "launcher/process/stop_delivery.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "base/error.h"

namespace lockstep::launcher {
namespace {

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

}  // namespace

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

}  // namespace lockstep::launcher
