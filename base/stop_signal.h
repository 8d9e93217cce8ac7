#pragma once

#include <optional>
#include <string>

namespace lockstep {

/// From now on SIGUSR1, SIGTERM and SIGINT only record a request to stop, however often they come.
void catch_stop_signals();

/// The first such signal to have arrived.
std::optional<int> stop_signal();

/// Such as "SIGTERM".
std::string signal_name(int signal);

}  // namespace lockstep
