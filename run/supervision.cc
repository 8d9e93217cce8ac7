#include "run/supervision.h"

#include <fmt/core.h>

#include <filesystem>

#include "base/process.h"
#include "base/text.h"

namespace lockstep {
namespace {

constexpr const char* kAttemptVariable = "LOCKSTEP_ATTEMPT";
constexpr const char* kRestartsVariable = "LOCKSTEP_RESTARTS";
constexpr const char* kRunVariable = "LOCKSTEP_RUN_DIR";
constexpr const char* kTokenVariable = "LOCKSTEP_ATTEMPT_TOKEN";

}  // namespace

std::optional<Supervision> Supervision::from_environment() {
  const auto attempt = parse_integer(environment(kAttemptVariable).value_or(""));
  const auto restarts = parse_integer(environment(kRestartsVariable).value_or(""));
  if (!attempt || !restarts) return std::nullopt;
  return Supervision{static_cast<int>(*attempt), static_cast<int>(*restarts),
                     environment(kRunVariable).value_or(""),
                     parse_integer(environment(kTokenVariable).value_or("")).value_or(0)};
}

std::optional<Supervision> Supervision::of_run(const std::string& path) {
  std::optional<Supervision> found = from_environment();
  std::error_code ignored;
  if (found && found->run_dir != path &&
      !std::filesystem::equivalent(found->run_dir, path, ignored)) {
    found.reset();
  }
  return found;
}

std::vector<std::string> Supervision::variables() const {
  return {fmt::format("{}={}", kAttemptVariable, attempt),
          fmt::format("{}={}", kRestartsVariable, restarts),
          fmt::format("{}={}", kRunVariable, run_dir), fmt::format("{}={}", kTokenVariable, token)};
}

}  // namespace lockstep
