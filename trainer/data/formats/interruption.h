#pragma once

#include "base/error.h"
#include "base/progress.h"
#include "base/stop_signal.h"

namespace lockstep::data {

/// Preparing data may take longer than a queue's notice, so its long loops call this. It throws an
/// Error of kStopped that names the signal, if one has come. It costs a system call.
inline void give_way_to_stop_signal() {
  if (const auto signal = stop_signal()) throw Error(ExitCode::kStopped, signal_name(*signal));
}

/// The same, for a loop that is getting on with its work and not just waiting.
inline void note_work_or_stop() {
  progress::note_work();
  give_way_to_stop_signal();
}

}  // namespace lockstep::data
