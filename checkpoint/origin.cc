#include "checkpoint/origin.h"

#include <google/protobuf/text_format.h>

#include <algorithm>

#include "base/error.h"
#include "base/run_status.h"
#include "base/text.h"

namespace lockstep::checkpoint {
namespace {

using google::protobuf::TextFormat;

/// As releases of format version 1 logged it.
constexpr std::string_view kBeganToSave = " began to save step ";

std::string saved_step_file(const RunDirectory& run) {
  return join_path(run.path(), ".saved_step");
}

void update(FileSystem& files, const std::string& path, const std::string& content) {
  if (!files.exists(path) || files.read(path) != content) files.replace(path, content);
}

bool contains(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

std::vector<std::string> logs_of_rank_0(FileSystem& files, const RunDirectory& run) {
  std::vector<std::string> logs;
  if (!files.exists(run.logs())) return logs;
  for (const std::string& name : files.list(run.logs())) {
    if (name.ends_with("-rank-0.log")) logs.push_back(files.read(join_path(run.logs(), name)));
  }
  return logs;
}

/// An attempt begins a save only once its last one is whole.
int64_t saved_step_in(const std::string& log) {
  int64_t saved = 0;
  int64_t begun = 0;
  for (const std::string& line : split_list(log, '\n')) {
    const size_t found = line.find(kBeganToSave);
    if (found != std::string::npos || contains(line, " I stopped by ")) saved = begun;
    if (found == std::string::npos) continue;
    const std::string rest = line.substr(found + kBeganToSave.size());
    begun = parse_integer(rest.substr(0, rest.find(','))).value_or(0);
  }
  return saved;
}

int64_t saved_step_of_version_1(FileSystem& files, const RunDirectory& run) {
  int64_t saved = 0;
  const RunStatus status = read_status(files, run.status()).value_or(RunStatus());
  const bool has_ended_with_a_save =
      status.state == RunStatus::State::kStopped || status.state == RunStatus::State::kFinished;
  if (has_ended_with_a_save && status.total_steps > 0) saved = status.step;
  for (const std::string& log : logs_of_rank_0(files, run)) {
    saved = std::max(saved, saved_step_in(log));
  }
  return saved;
}

}  // namespace

std::string origin_file(const RunDirectory& run) { return join_path(run.path(), "origin.pbtxt"); }

std::string suffix_of(const Origin::Rollback& rollback) {
  return fmt::format(".rolled-back-{}", rollback.number());
}

std::string curves_folder(const RunDirectory& run, const Origin::Rollback& rollback) {
  return join_path(run.path(), "curves" + suffix_of(rollback));
}

Origin read_origin(FileSystem& files, const RunDirectory& run) {
  Origin origin;
  const std::string path = origin_file(run);
  if (files.exists(path) && !TextFormat::ParseFromString(files.read(path), &origin)) {
    throw InputError("{} is damaged. Delete it, and go on without --resume_from", path);
  }
  return origin;
}

void write_origin(FileSystem& files, const RunDirectory& run, const Origin& origin) {
  std::string text;
  TextFormat::PrintToString(origin, &text);
  if (!text.empty()) update(files, origin_file(run), text);
}

std::optional<bool> logs_show_fork(FileSystem& files, const RunDirectory& run,
                                   const std::string& argument) {
  const std::string words = " resumed from " + argument;
  bool has_saved = false;
  for (const std::string& log : logs_of_rank_0(files, run)) {
    if (contains(log, words + '\n') || contains(log, join_path(words, ""))) return true;
    has_saved |= contains(log, kBeganToSave);
  }
  if (has_saved && files.exists(run.log(1, 0))) return false;
  return std::nullopt;
}

int64_t read_saved_step(FileSystem& files, const RunDirectory& run) {
  const std::string path = saved_step_file(run);
  if (files.exists(path)) return parse_integer(trim(files.read(path))).value_or(1);
  return files.exists(origin_file(run)) ? 0 : saved_step_of_version_1(files, run);
}

void write_saved_step(FileSystem& files, const RunDirectory& run, int64_t step) {
  update(files, saved_step_file(run), fmt::format("{}\n", step));
}

}  // namespace lockstep::checkpoint
