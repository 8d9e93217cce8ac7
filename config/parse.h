#pragma once

#include <functional>
#include <string>
#include <string_view>
#include "config/load.h"
#include "config/reflection.h"

namespace lockstep::config {

/// Turns a line number, counted from 1, into a place that the user knows, such as "job.pbtxt:12".
using Locator = std::function<std::string(int line)>;

/// Parses protobuf text into `message`, which lies at `path` in the job, and records where each
/// field was written. An error is an InputError with the place and the nearest valid name.
void parse_text(const std::string& text, Message& message, Origins& origins, const Locator& locate,
                const std::string& path = "");

/// Rewrites a JSON config as protobuf text in which every value keeps its line. Protobuf's own
/// JSON parser reports no lines; this way both formats get the same errors.
std::string json_to_text(std::string_view json, const Descriptor& root, const std::string& file);

/// Applies one command-line assignment, which replaces the field's whole value:
///
///   train.epochs=2    data.train=a.csv    model.layer[2].dropout.rate=0.3
///   optimizer.sgd={momentum:0.9}    data.valid=    (an empty value clears the field)
void apply_override(const std::string& assignment, Job& job, Origins& origins);

}  // namespace lockstep::config
