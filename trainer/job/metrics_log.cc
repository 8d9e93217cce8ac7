#include "trainer/job/metrics_log.h"

#include <nlohmann/json.hpp>

namespace lockstep::job {
namespace {

using Json = nlohmann::ordered_json;

/// Goes by the braces, of which a line has one pair, so that a damaged newline costs no point.
CurveRecords find_lines(std::string_view bytes, CurveEnd end) {
  CurveRecords lines{.torn_offset = bytes.rfind('\n') + 1};
  for (size_t open = bytes.find('{'); open != std::string_view::npos;
       open = bytes.find('{', open + 1)) {
    const size_t close = bytes.find_first_of("{}", open + 1);
    if (close == std::string_view::npos) break;
    const std::string text(bytes.substr(open, close + 1 - open));
    const Json point = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!point.contains("step") || !point["step"].is_number_integer()) continue;
    const bool is_kept = end.keeps(point["step"], point.value("split", Json()) == "valid");
    if (!is_kept && close + 1 == bytes.size() && open == lines.torn_offset) break;
    lines.sound.push_back(
        {open, text + '\n', is_kept ? CurveRecords::Fate::kSettled : CurveRecords::Fate::kLost});
  }
  return lines;
}

}  // namespace

MetricsLog::MetricsLog(FileSystem& files, const std::string& path, CurveEnd end) {
  if (files.exists(path))
    drop_lost_records(files, path, [&](std::string_view bytes) { return find_lines(bytes, end); });
  // A rank that froze just past the fence may wake and write one more line. That then lands where
  // the next attempt, which repeats its steps, has the same line.
  file_ = files.open(path, FileSystem::Mode::kContinue);
  files.sync_directory(parent_path(path));
}

void MetricsLog::add_train(int64_t step, int64_t epoch, double loss, double learning_rate) {
  const Json line = {{"split", "train"},
                     {"step", step},
                     {"epoch", epoch},
                     {"loss", loss},
                     {"learning_rate", learning_rate}};
  file_->append(line.dump() + '\n');
}

void MetricsLog::add_valid(int64_t step, int64_t epoch, int64_t examples, const Metrics& metrics) {
  Json line = {{"split", "valid"}, {"step", step}, {"epoch", epoch}, {"examples", examples}};
  line.update(Json(metrics));
  file_->append(line.dump() + '\n');
}

}  // namespace lockstep::job
