#pragma once

#include <chrono>

namespace lockstep {

using Seconds = std::chrono::duration<double>;

/// Measures time from its creation, on a clock that never jumps.
class Stopwatch {
 public:
  Seconds elapsed() const { return std::chrono::steady_clock::now() - start_; }
  double seconds() const { return elapsed().count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace lockstep
