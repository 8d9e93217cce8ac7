#include "trainer/job/metrics_log.h"

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace lockstep::job {

using Json = nlohmann::ordered_json;

MetricsLog::MetricsLog(FileSystem& files, const std::string& path, int64_t steps_done) {
  std::string kept;
  for (const std::string& line : split_list(files.exists(path) ? files.read(path) : "", '\n')) {
    const Json entry = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (entry.contains("step") && entry["step"] <= steps_done) kept += line + '\n';
  }
  files.replace(path, kept);
  file_ = files.open(path, FileSystem::Mode::kAppend);
}

void MetricsLog::add_train(int64_t step, int64_t epoch, float loss, double learning_rate) {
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
