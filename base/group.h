#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace lockstep {

/// An error that every rank of a group has thrown at the same point. The group is still in step,
/// so it can report the error once and shut down in order.
class SharedError : public Error {
 public:
  explicit SharedError(const Error& error) : Error(error) {}
};

/// The ranks of a job, as far as they need to agree on things. Every rank must make the same calls
/// in the same order.
class Group {
 public:
  virtual ~Group() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Every rank's `message`, in rank order.
  virtual std::vector<std::string> exchange(std::string_view message) = 0;

  /// Takes a message for each rank, end to end, and returns those that each has for this one. All
  /// messages have one size.
  virtual std::string all_to_all(std::string_view messages);

  bool is_leader() const { return rank() == 0; }

  /// Runs `work`, which must not use the group, on every rank and waits for all. If it throws on
  /// any, all throw the lowest such rank's error as a SharedError.
  void together(const std::function<void()>& work);
  /// Like `together`, and returns every rank's result.
  std::vector<std::string> gather(const std::function<std::string()>& work);
  /// Like `together`, but only rank 0 works. Every rank gets its result.
  std::string from_leader(const std::function<std::string()>& work);
  void on_leader(const std::function<void()>& work);
  bool leader_says(const std::function<bool()>& question);

 private:
  /// Is told of an error of this rank's own before the others hear of it, which they may never do.
  virtual void note_own_error(std::string_view /*message*/) {}
};

/// The group of a process that works alone.
Group& solo_group();

}  // namespace lockstep
