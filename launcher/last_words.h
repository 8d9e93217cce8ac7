#pragma once

#include <string>
#include <string_view>

namespace lockstep::launcher {

/// From the end of a failed program's stderr, one line that says why it failed. That is its last
/// exception or error message, if it has printed one, and the last line that is neither a warning
/// nor part of a stack trace. Libraries print such lines as a program exits.
std::string last_words(std::string_view errors);

/// Whether `words` only say that another process has gone.
bool tells_of_lost_peer(std::string_view words);

}  // namespace lockstep::launcher
