#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "config/job.pb.h"

// Loading a config from protobuf text or JSON and command-line overrides, with errors that name
// the file and line.

namespace lockstep::config {

/// Remembers where each field was written, so that any later error can point there.
/// Fields are named by paths such as "model.layer[2].dropout.rate".
class Origins {
 public:
  explicit Origins(std::string file = "config") : file_(std::move(file)) {}

  /// Replaces what is known of the field and of everything inside it.
  void record(const std::string& path, std::string origin);

  /// "job.pbtxt:12: model.layer[2]: <cause>". A field that was not written points at its parent.
  InputError error(const std::string& path, std::string_view cause) const;

 private:
  std::string file_;
  std::map<std::string, std::string> origins_;
};

struct LoadedJob {
  Job job;
  Origins origins;
};

/// Parses protobuf text or JSON, applies `field.path=value` overrides, and checks the schema's
/// rules. `file` names the text in errors, which are InputErrors.
LoadedJob parse_job(std::string_view text, const std::string& file,
                    const std::vector<std::string>& overrides = {});

/// Applies one command-line assignment, which replaces the field's whole value:
///
///   train.epochs=2    data.train=a.csv    model.layer[2].dropout.rate=0.3
///   optimizer.sgd={momentum:0.9}    data.valid=    (an empty value clears the field)
void apply_override(const std::string& assignment, Job& job, Origins& origins);

std::string read_config(const std::string& file);

/// Protobuf text that parses back to `job`.
std::string to_text(const Job& job);

}  // namespace lockstep::config
