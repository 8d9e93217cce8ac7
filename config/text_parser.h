#pragma once

#include <functional>
#include <string>

#include "config/load.h"
#include "config/reflection.h"

namespace lockstep::config {

/// Turns a line number, counted from 1, into a place that the user knows, such as "job.pbtxt:12".
using Locator = std::function<std::string(int line)>;

/// Parses protobuf text into `message`, which lies at `path` in the job, and records where each
/// field was written. An error is an InputError with the place and the nearest valid name.
void parse_text(const std::string& text, Message& message, Origins& origins, const Locator& locate,
                const std::string& path = "");

}  // namespace lockstep::config
