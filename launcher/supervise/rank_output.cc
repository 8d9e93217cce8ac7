#include "launcher/supervise/rank_output.h"

#include <ctime>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "run/run_directory.h"

namespace lockstep::launcher {

OutputFiles::OutputFiles(const Plan& plan, int rank) {
  FileSystem& files = local_file_system();
  const std::string log = RunDirectory(plan.run_directory()).log(plan.attempt(), rank);
  both_ = files.open(log, FileSystem::Mode::kAppend);
  error_file_ = std::filesystem::absolute(log).replace_extension(".error.json");
  if (plan.log_directory().empty()) return;
  const std::string own = join_path(plan.log_directory(), std::to_string(rank));
  files.make_directories(own);
  output_ = files.open(join_path(own, "stdout.log"), FileSystem::Mode::kAppend);
  errors_ = files.open(join_path(own, "stderr.log"), FileSystem::Mode::kAppend);
  error_file_ = std::filesystem::absolute(join_path(own, "error.json"));
}

void OutputFiles::append(std::string_view standard_output, std::string_view standard_error) {
  try {
    if (both_) both_->append(std::string(standard_output).append(standard_error));
    if (output_) output_->append(standard_output);
    if (errors_) errors_->append(standard_error);
  } catch (const RuntimeError&) {
    for (auto* file : {&both_, &output_, &errors_}) file->reset();
    throw;
  }
}

std::string OutputFiles::recorded_traceback() const {
  constexpr size_t kMostBytes = size_t{1} << 20;
  FileSystem& files = local_file_system();
  try {
    if (files.kind(error_file_) != FileSystem::Kind::kFile || files.size(error_file_) > kMostBytes)
      return "";
    return nlohmann::json::parse(files.read(error_file_))
        .at("message")
        .at("extraInfo")
        .at("py_callstack");
  } catch (const std::exception&) {
    return "";  // A kill may have cut it short, and stderr then serves.
  }
}

void write_error_file(const std::string& path, const std::string& message,
                      const std::string& traceback) {
  nlohmann::json record;
  record["message"]["message"] = message;
  record["message"]["extraInfo"] = {{"py_callstack", traceback},
                                    {"timestamp", std::to_string(std::time(nullptr))}};
  local_file_system().write_synced(
      path, record.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

bool StreamChoice::has(int local_rank, int descriptor) const {
  const auto own = by_local_rank.find(local_rank);
  return ((own != by_local_rank.end() ? own->second : of_all) & descriptor) != 0;
}

std::string ConsoleFilter::pass(int rank, int local_rank, int descriptor,
                                const std::string& bytes) {
  if (!rules_.shown.empty() && !rules_.shown.contains(local_rank)) return "";
  if (!rules_.labelled.has(local_rank, descriptor))
    return rules_.hidden.has(local_rank, descriptor) ? "" : bytes;
  std::string text;
  for (std::string_view rest = bytes; !rest.empty();) {
    const std::string_view line = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
    if (within_a_line_.emplace(rank, descriptor).second)
      text += fmt::format("[{}{}]:", rules_.role, local_rank);
    if (line.ends_with('\n')) within_a_line_.erase({rank, descriptor});
    text += line;
    rest.remove_prefix(line.size());
  }
  return text;
}

}  // namespace lockstep::launcher
