#pragma once

#include <string>
#include <vector>

#include "launcher/doctor/doctor.h"

// The second half of `launcher doctor`: from the facts to findings and remedies.

namespace lockstep::launcher {

/// What `launcher doctor` has to say. The same finding on several hosts is said once.
class Findings {
 public:
  enum class Level { kFine, kNote, kProblem };

  struct Finding {
    Level level = Level::kFine;
    std::string topic;
    /// Empty if it is about the whole set-up.
    std::vector<std::string> hosts;
    std::string text;
    /// Every problem has one.
    std::string remedy;
  };

  /// `host` may be empty. A note is worth knowing, but keeps no job from running.
  void fine(std::string topic, const std::string& host, std::string text);
  void note(std::string topic, const std::string& host, std::string text);
  void problem(std::string topic, const std::string& host, std::string text, std::string remedy);

  const std::vector<Finding>& all() const { return findings_; }
  int problem_count() const;
  /// A table, and a last line that sums it up.
  std::string report() const;

 private:
  void add(Finding finding, const std::string& host);

  std::vector<Finding> findings_;
};

/// What the facts mean for a job, and how to mend what is wrong. It looks at nothing else.
Findings run_checks(const ClusterFacts& cluster);

/// Whether the collectives should go on to the GPUs: those are in order, and no job in the run
/// directory needs their memory.
bool may_try_gpus(const ClusterFacts& cluster);

}  // namespace lockstep::launcher
