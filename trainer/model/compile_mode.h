#pragma once

#include <optional>
#include <string>

#include "base/group.h"
#include "config/run_options.h"
#include "trainer/compile/compiled_function.h"

namespace lockstep::job {

/// Decides how a job's functions run: as they are written, or as static graphs.
class CompileMode {
 public:
  /// Eager.
  CompileMode() = default;
  /// Static.
  explicit CompileMode(compile::Options options) : static_options_(std::move(options)) {}
  /// From the job's mode and flags. Collective: all ranks throw for an unknown pass or engine.
  static CompileMode of(Group& group, const config::Invocation& invocation, Device device);

  /// A result's outputs are valid until it is next called.
  compile::Function for_training(const std::string& name, compile::Function function) const;
  /// Without engines, so that metrics depend on the weights alone.
  compile::Function for_evaluation(const std::string& name, compile::Function function) const;

  /// The fusions and engines that training runs with, which may round unlike eager mode; or "none".
  std::string describe_fusions() const;

 private:
  std::optional<compile::Options> static_options_;
};

}  // namespace lockstep::job
