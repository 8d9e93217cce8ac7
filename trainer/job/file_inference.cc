#include "trainer/job/file_inference.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/log.h"
#include "base/output.h"
#include "base/text.h"
#include "trainer/job/evaluation.h"
#include "trainer/job/objective.h"

namespace lockstep::job {
namespace {

/// Its numbers are floats, which print without false digits.
using OutputLine = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool,
                                        int64_t, uint64_t, float>;

/// A kept column must take the place of neither a result nor another column.
std::string key_for_column(const std::string& column, const std::vector<std::string>& all_kept) {
  constexpr std::array kResults = {"label", "score", "scores", "log_probability", "error"};
  if (std::ranges::count(kResults, column) == 0) return column;
  std::string key = "input_" + column;
  while (std::ranges::count(all_kept, key) != 0) key.insert(0, "input_");
  return key;
}

OutputLine as_json(const data::Cell& cell) {
  if (cell.empty()) return nullptr;
  return cell.size() == 1 ? OutputLine(cell[0]) : OutputLine(cell);
}

void add_prediction(OutputLine& line, const Prediction& prediction, const TrainedModel& model) {
  const config::Task task = model.task();
  line["label"] = task == config::Task::kRegression ? OutputLine(prediction.score)
                                                    : OutputLine(model.name_of(prediction.choice));
  line["score"] = prediction.score;
  if (task == config::Task::kNextToken)
    line["log_probability"] = static_cast<float>(prediction.log_probability);
  if (prediction.probabilities.empty()) return;
  auto& scores = (line["scores"] = OutputLine::object()).get_ref<OutputLine::object_t&>();
  for (int32_t id = 0; const float probability : prediction.probabilities) {
    scores.emplace_back(model.name_of(id++), probability);
  }
}

void warn_of_unknown_tokens(double share) {
  constexpr double kUsualShare = 0.1;
  if (share <= kUsualShare) return;
  log::warn(
      "{:.0f}% of the tokens are not in the vocabulary; all are one easy token, {}, which "
      "flatters the perplexity",
      100 * share, data::kUnknownToken);
}

void log_warnings(const InputRows& rows) {
  for (const std::string& warning : rows.reader().warnings()) log::warn("{}", warning);
}

}  // namespace

void evaluate_file(const TrainedModel& model, const InputFile& input) {
  const checkpoint::Manifest& manifest = model.manifest();
  const config::Task task = model.task();
  InputRows rows(manifest, input, data::Labels::kRequired);
  Scoreboard board(task, class_count(task, manifest.data()));
  std::string first_label;
  int64_t unknown_tokens = 0;
  for (bool more = true; more;) {
    more = rows.read() != nullptr;
    if (more && first_label.empty()) first_label = rows.label();
    if (task == config::Task::kNextToken) {
      const data::TokenRun stream = rows.held().stream();
      const int64_t held = std::ssize(stream.tokens);
      const int64_t ready = more ? held - held % kEvaluationStretch : held;
      for (int64_t first = 0; first < ready; first += kEvaluationStretch) {
        score_stretch(model.predictor(), stream.part({first, first + kEvaluationStretch}), board);
      }
      unknown_tokens += std::ranges::count(stream.tokens.first(ready), 0);
      if (ready > 0) rows.held().drop_tokens(ready);
    } else if (more ? rows.held().is_full() : rows.held().count() > 0) {
      const data::Batch batch = rows.held().batch(model.predictor().device);
      board.add(model.predictor()(batch), batch.labels);
      rows.held().clear();
    }
  }
  log_warnings(rows);

  const Evaluation result = board.result();
  const std::string& name = rows.reader().parts().front();
  if (result.examples == 0) throw data::error_at(name, 1, "there is no usable row of data");
  if (result.unknown_labels == result.examples) {
    throw InputError("no row of {} has a label that the model knows, such as {}; the first has {}",
                     name, quote(manifest.data().label(0)), quote(first_label));
  }
  warn_of_unknown_tokens(static_cast<double>(unknown_tokens) /
                         static_cast<double>(result.examples));
  if (result.unknown_labels > 0) {
    log::warn(
        "{} rows have a label that the model does not know; they count as wrong, and are left out "
        "of the loss",
        result.unknown_labels);
  }
  nlohmann::ordered_json report = {{"step", model.step()}, {"examples", result.examples}};
  report.update(nlohmann::ordered_json(result.metrics));
  write_output(report.dump() + '\n');
}

void predict_file(const TrainedModel& model, const InputFile& input,
                  const PredictionOptions& options) {
  const config::Task task = model.task();
  if (options.all_scores && task == config::Task::kRegression) {
    throw InputError("--all_scores needs labels, and this model predicts a number");
  }
  const std::vector<std::string>& kept = options.keep_columns;
  InputRows rows(model.manifest(), input, data::Labels::kIgnored, kept);
  std::vector<OutputLine> lines;
  const auto flush = [&] {
    const std::vector<Prediction> predictions = model.predict(rows.held(), options.all_scores);
    // With all scores, a line is many times the size of its prediction, so few exist at once.
    constexpr size_t kMostUnwritten = 1 << 20;
    std::string text;
    for (auto prediction = predictions.begin(); OutputLine & begun : lines) {
      OutputLine line = std::move(begun);
      if (!line.contains("error")) add_prediction(line, *prediction++, model);
      text += line.dump(-1, ' ', false, OutputLine::error_handler_t::replace) + '\n';
      if (text.size() >= kMostUnwritten) write_output(std::exchange(text, {}));
    }
    write_output(text);
    lines.clear();
    rows.held().clear();
  };

  bool has_sound_row = false;
  bool has_row = false;
  while (const data::Row* row = rows.read()) {
    has_row = true;
    has_sound_row |= row->problem.empty();
    OutputLine& line = lines.emplace_back(OutputLine::object());
    for (size_t i = 0; const data::Cell& cell : std::span(row->cells).last(kept.size())) {
      line[key_for_column(kept[i++], kept)] = as_json(cell);
    }
    if (!row->problem.empty()) {
      line["error"] =
          data::error_at(rows.reader().parts()[row->part], row->line, row->problem).what();
    }
    if (rows.held().is_full() || std::ssize(lines) == kEvaluationBatch) flush();
  }
  if (!lines.empty()) flush();
  log_warnings(rows);
  if (has_row && !has_sound_row) {
    throw InputError("every row of {} is malformed", rows.reader().parts().front());
  }
}

}  // namespace lockstep::job
