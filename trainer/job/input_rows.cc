#include "trainer/job/input_rows.h"

#include <algorithm>
#include <array>

#include "base/log.h"
#include "base/text.h"
#include "config/override.h"
#include "config/validate.h"
#include "trainer/data/formats/sniff.h"

namespace lockstep::job {
namespace {

/// Drops what described the training file alone, wherever the file at `path` can speak for itself.
void loosen(config::Data& data, const std::string& path) {
  const config::Data::Format trained = data.format();
  const config::Data::Format named = data::format_of_name(path);
  if (named != config::Data::AUTO && trained == config::Data::LINES) {
    log::warn("{} is read as LINES, as the model's data was, unless data.format={} is given", path,
              config::Data::Format_Name(named));
  } else if (named != config::Data::AUTO && trained != config::Data::SLOTS) {
    data.clear_format();
    if (named == config::Data::JSONL && trained != named) data.clear_decimal_comma();
  }
  if (data.columns().empty() && data::is_usual_delimiter(data.delimiter())) {
    data.clear_delimiter();
  }
  const std::string encoding = ascii_lower(data.encoding());
  if (data.has_encoding() && !encoding.starts_with("utf") && !encoding.starts_with("ucs")) {
    data.clear_encoding();
  }
  if (encoding.starts_with("utf-16") || encoding.starts_with("utf16")) data.clear_encoding();
}

/// The settings that say how a file is laid out.
constexpr std::array kLayoutPaths = {"data.format",     "data.columns",       "data.delimiter",
                                     "data.encoding",   "data.extra_cells",   "data.value_first",
                                     "data.label_from", "data.label_pattern", "data.decimal_comma"};

/// The others that can be given for an input.
std::vector<std::string> row_paths(const config::Data& data, data::Labels labels) {
  std::vector<std::string> paths = {"data.max_bad_rows"};
  if (data.has_next_token()) return paths;
  if (labels == data::Labels::kRequired) paths.emplace_back("data.label");
  for (int i = 0; i < data.feature_size(); ++i) {
    if (data.feature(i).has_text())
      paths.push_back(fmt::format("data.feature[{}].text.max_tokens", i));
  }
  return paths;
}

/// The model's own settings, but for how this input is to be read.
config::Job settings_for(const config::Job& trained, const InputFile& input, data::Labels labels) {
  config::Job job = trained;
  loosen(*job.mutable_data(), input.path);
  const std::vector<std::string> others = row_paths(job.data(), labels);
  for (const std::string& assignment : input.overrides) {
    const std::string path = assignment.substr(0, assignment.find('='));
    config::Origins origins;
    config::apply_override(assignment, job, origins);
    if (std::ranges::count(kLayoutPaths, path) > 0) continue;
    if (std::ranges::count(others, path) == 0) {
      throw InputError(
          "{} would change the model, or nothing; only settings for reading the input can be "
          "given: {}, {}",
          quote(assignment), join({kLayoutPaths.begin(), kLayoutPaths.end()}), join(others));
    }
    // Not `job` itself: an input may have a layout that training could not use.
    config::Job changed = trained;
    config::apply_override(assignment, changed, origins);
    config::validate(changed, origins);
  }
  return job;
}

}  // namespace

InputRows::InputRows(const checkpoint::Manifest& model, const InputFile& input, data::Labels labels,
                     const std::vector<std::string>& more_columns)
    : job_(settings_for(model.config(), input, labels)),
      schema_(job_, labels),
      held_(job_, schema_, model.data()),
      reader_(schema_, input.path,
              labels == data::Labels::kIgnored ? data::RowReader::Purpose::kPrediction
                                               : data::RowReader::Purpose::kTraining,
              more_columns) {
  for (const std::string& assignment : input.overrides) {
    data::refuse_if_unused(assignment, reader_.format());
  }
}

const data::Row* InputRows::read() {
  if (!reader_.next(example_)) return nullptr;
  if (example_.row.problem.empty()) held_.add(example_);
  return &example_.row;
}

}  // namespace lockstep::job
