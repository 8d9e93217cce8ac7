#include "run/run_status.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace lockstep {
namespace {

/// Only metrics are fractions. To convert a huge one to an integer field would be undefined.
bool has_stray_fraction(nlohmann::json status) {
  status.erase("metrics");
  const nlohmann::json leaves = status.flatten();
  return std::ranges::any_of(leaves, &nlohmann::json::is_number_float);
}

}  // namespace

// NOLINTBEGIN: the macros' expansions are the library's code.
NLOHMANN_JSON_SERIALIZE_ENUM(RunStatus::State, {{RunStatus::State::kFailed, "failed"},
                                                {RunStatus::State::kRunning, "running"},
                                                {RunStatus::State::kFinished, "finished"},
                                                {RunStatus::State::kStopped, "stopped"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Failure, rank, host, step, phase, message, victims)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunStatus::Rank, rank, host, pid)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunStatus, state, step, total_steps, world_size, restarts,
                                   stop_reason, error, ranks, metrics, metrics_split, metrics_step)
// NOLINTEND

std::string to_json(const RunStatus& status) {
  nlohmann::json json = status;
  if (status.failure) json["failure"] = *status.failure;
  // An error may quote bytes of a user's file that are not UTF-8.
  return json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

std::optional<RunStatus> read_status(FileSystem& files, const std::string& path) {
  if (!files.exists(path)) return std::nullopt;
  try {
    const auto json = nlohmann::json::parse(files.read(path));
    if (has_stray_fraction(json)) return std::nullopt;
    nlohmann::json with_defaults = RunStatus();
    with_defaults.update(json);
    auto status = with_defaults.get<RunStatus>();
    if (json.contains("failure")) status.failure = json["failure"].get<Failure>();
    return status;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace lockstep
