#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/ringbuffer_sink.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <mutex>

namespace lockstep::log {
namespace {

constexpr std::string_view kEraseLine = "\r\033[K";
constexpr size_t kMessagesKeptForFile = 256;

struct State {
  std::mutex mutex;
  Level console_level = Level::kInfo;
  std::string status_line;
  std::function<void(std::string)> print;
  std::shared_ptr<spdlog::sinks::ringbuffer_sink_st> backlog =
      std::make_shared<spdlog::sinks::ringbuffer_sink_st>(kMessagesKeptForFile);
  spdlog::logger file{"", backlog};

  State() {
    file.set_level(spdlog::level::debug);
    file.flush_on(spdlog::level::debug);
  }
};

State& state() {
  static auto* const instance = new State;  // Never destroyed: other threads may log during exit.
  return *instance;
}

/// A message that nobody is left to read is no reason to die of SIGPIPE.
void print_to_stderr(std::string_view text) {
  sigset_t broken_pipe;
  sigset_t before;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
  if (std::fwrite(text.data(), 1, text.size(), stderr) != text.size()) {
    constexpr timespec kNoWait = {};
    sigtimedwait(&broken_pipe, nullptr, &kNoWait);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void print(const std::string& text) {
  if (state().print) {
    state().print(text);
  } else {
    print_to_stderr(text);
  }
}

}  // namespace

void write(Level level, std::string_view message) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err};
  constexpr std::array kPrefixes = {"", "", "warning: ", "error: "};
  const auto index = static_cast<size_t>(level);
  State& log = state();
  const std::scoped_lock lock(log.mutex);
  log.file.log(kLevels.at(index), spdlog::string_view_t(message));
  if (level < log.console_level) return;
  print(fmt::format("{}{}{}\n{}", log.status_line.empty() ? "" : kEraseLine, kPrefixes.at(index),
                    message, log.status_line));
}

void set_console_level(Level level) {
  const std::scoped_lock lock(state().mutex);
  state().console_level = level;
}

void redirect_console(std::function<void(std::string)> print) {
  const std::scoped_lock lock(state().mutex);
  state().print = std::move(print);
}

void attach_file(const std::string& path) {
  State& log = state();
  const std::scoped_lock lock(log.mutex);
  auto sink = std::make_shared<spdlog::sinks::basic_file_sink_st>(path);
  sink->set_pattern("%Y-%m-%d %H:%M:%S.%e %L %v");
  if (log.backlog) {
    for (const auto& message : log.backlog->last_raw()) sink->log(message);
    sink->flush();
    log.backlog.reset();
  }
  log.file.sinks() = {sink};
}

void set_status_line(std::string line) {
  State& log = state();
  const std::scoped_lock lock(log.mutex);
  if (line == log.status_line) return;
  print(fmt::format("{}{}", kEraseLine, line));
  log.status_line = std::move(line);
}

}  // namespace lockstep::log
