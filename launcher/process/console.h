#pragma once

#include <memory>
#include <string>

namespace lockstep::launcher {

/// Writes this process's stdout and stderr, its log messages included, from a thread. A pager or a
/// stalled terminal then holds up no deadline, no signal and no rank.
class Console {
 public:
  Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  /// Waits until all is written; after a stop signal, only while the reader keeps taking some.
  ~Console();

  /// Never waits. What comes while too much is queued is dropped, with a note in its place.
  void write(int descriptor, std::string bytes);
  /// Waits as the destructor does. Throws a RuntimeError if stdout has refused anything.
  void check_output();

 private:
  void flush();

  struct Queue;
  /// Shared with the thread, which may be left behind in a write.
  std::shared_ptr<Queue> queue_;
};

}  // namespace lockstep::launcher
