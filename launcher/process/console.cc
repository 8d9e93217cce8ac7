#include "launcher/process/console.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "run/stop_signal.h"

namespace lockstep::launcher {
namespace {

/// Returns zero, or the errno with which it gave up.
int write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR && errno != EAGAIN) return errno;
    if (written > 0) bytes.remove_prefix(written);
    pollfd room = {descriptor, POLLOUT, 0};
    if (written < 0) ::poll(&room, 1, -1);
  }
  return 0;
}

}  // namespace

struct Console::Queue {
  std::mutex mutex;
  std::condition_variable changed;
  /// The first stays while it is being written.
  std::deque<std::pair<int, std::string>> pieces;
  size_t bytes = 0;
  bool is_dropping = false;
  bool is_closed = false;
  int output_errno = 0;
  Stopwatch since_write;

  void push(int descriptor, std::string text) {
    if (pieces.empty()) since_write = {};
    bytes += text.size();
    pieces.emplace_back(descriptor, std::move(text));
    changed.notify_all();
  }

  void drain() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return is_closed || !pieces.empty(); });
      if (is_closed) return;
      const auto& [descriptor, text] = pieces.front();
      lock.unlock();
      const int cause = write_all(descriptor, text);
      lock.lock();
      if (cause != 0 && descriptor == STDOUT_FILENO) output_errno = cause;
      bytes -= text.size();
      pieces.pop_front();
      since_write = {};
      changed.notify_all();
    }
  }
};

Console::Console() : queue_(std::make_shared<Queue>()) {
  std::thread(&Queue::drain, queue_).detach();
  log::redirect_console([queue = queue_](std::string text) {
    const std::scoped_lock lock(queue->mutex);
    queue->push(STDERR_FILENO, std::move(text));
  });
}

Console::~Console() {
  log::redirect_console(nullptr);
  flush();
  const std::scoped_lock lock(queue_->mutex);
  queue_->is_closed = true;
  queue_->changed.notify_all();
}

void Console::flush() {
  constexpr Seconds kPatience{2};
  std::unique_lock lock(queue_->mutex);
  while (!queue_->pieces.empty() && !(stop_signal() && queue_->since_write.elapsed() > kPatience)) {
    queue_->changed.wait_for(lock, kPatience / 20);
  }
}

void Console::check_output() {
  flush();
  const std::scoped_lock lock(queue_->mutex);
  if (queue_->output_errno != 0) {
    throw RuntimeError("cannot write the output: {}", describe_errno(queue_->output_errno));
  }
}

void Console::write(int descriptor, std::string bytes) {
  constexpr size_t kMostQueued = size_t{256} << 20;
  const std::scoped_lock lock(queue_->mutex);
  const bool was_dropping = queue_->is_dropping;
  queue_->is_dropping = queue_->bytes > (was_dropping ? kMostQueued / 2 : kMostQueued);
  if (!queue_->is_dropping) {
    queue_->push(descriptor, std::move(bytes));
  } else if (!was_dropping) {
    queue_->push(
        STDERR_FILENO,
        "\nwarning: output is left out here, since it was not being read; logs/ has all\n");
  }
}

}  // namespace lockstep::launcher
