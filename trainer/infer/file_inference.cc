#include "trainer/infer/file_inference.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "trainer/infer/evaluation.h"

namespace lockstep::job {
namespace {

/// Its numbers are floats, which print without false digits.
using OutputLine = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool,
                                        int64_t, uint64_t, float>;

/// A kept column must take the place of neither a result nor another column.
std::string key_for_column(const std::string& column, const std::vector<std::string>& all_kept) {
  constexpr std::array kResults = {"label",           "score",          "scores",
                                   "log_probability", "positive_label", "error"};
  if (std::ranges::count(kResults, column) == 0) return column;
  std::string key = "input_" + column;
  while (std::ranges::count(all_kept, key) != 0) key.insert(0, "input_");
  return key;
}

OutputLine as_json(const data::Cell& cell) {
  if (cell.empty()) return nullptr;
  return cell.size() == 1 ? OutputLine(cell[0]) : OutputLine(cell);
}

std::string text_of(const OutputLine& line) {
  return line.dump(-1, ' ', false, OutputLine::error_handler_t::replace);
}

/// A value may have more digits than the line's floats.
std::string text_with_value(const OutputLine& line, double value) {
  std::string number = fmt::format("{}", value);
  if (number.find_first_of(".e") == std::string::npos) number += ".0";
  std::string text = text_of(line);
  text.pop_back();
  return fmt::format(R"({0}{1}"label":{2},"score":{2}}})", text, line.empty() ? "" : ",", number);
}

std::string text_with(OutputLine line, const Prediction& prediction, const TrainedModel& model) {
  const config::Task task = model.task();
  if (task == config::Task::kRegression) return text_with_value(line, prediction.value);
  line["label"] = model.name_of(prediction.choice);
  line["score"] = prediction.score;
  if (task == config::Task::kBinary) line["positive_label"] = model.positive_label();
  if (task == config::Task::kNextToken)
    line["log_probability"] = static_cast<float>(prediction.log_probability);
  if (prediction.probabilities.empty()) return text_of(line);
  auto& scores = (line["scores"] = OutputLine::object()).get_ref<OutputLine::object_t&>();
  for (int32_t id = 0; const float probability : prediction.probabilities) {
    scores.emplace_back(model.name_of(id++), probability);
  }
  return text_of(line);
}

/// Where a row was.
struct Place {
  int part = 0;
  int64_t line = 0;

  InputError error(const InputRows& rows, std::string_view cause) const {
    return data::error_at(rows.reader().parts()[part], line, cause);
  }
};

/// The answers for the rows that have been read since the last batch.
class Answers {
 public:
  /// The arguments must outlive it.
  Answers(const TrainedModel& model, InputRows& rows, const PredictionOptions& options)
      : model_(model), rows_(rows), options_(options) {}

  void begin(const data::Row& row) {
    const std::vector<std::string>& kept = options_.keep_columns;
    Pending& answer = pending_.emplace_back(Pending{{row.part, row.line}, row.problem});
    for (size_t i = 0; const data::Cell& cell : std::span(row.cells).last(kept.size())) {
      answer.line[key_for_column(kept[i++], kept)] = as_json(cell);
    }
  }

  bool is_full() const {
    return rows_.held().is_full() || std::ssize(pending_) == kEvaluationBatch;
  }
  bool are_all_errors() const { return errors_ > 0 && errors_ == answered_; }

  void write() {
    const std::vector<Prediction> predictions =
        pending_.empty() ? std::vector<Prediction>()
                         : model_.predict(rows_.held(), options_.all_scores);
    // With all scores, a line is many times the size of its prediction, so few exist at once.
    constexpr size_t kMostUnwritten = 1 << 20;
    const bool may_go_out = !rows_.reader().awaits_columns();
    for (auto next = predictions.begin(); auto& [place, problem, line] : pending_) {
      const Prediction* prediction = problem.empty() ? &*next++ : nullptr;
      if (prediction != nullptr && prediction->is_finite) {
        unwritten_ += text_with(std::move(line), *prediction, model_) + '\n';
      } else {
        const InputError error = place.error(rows_, prediction != nullptr ? kNotFinite : problem);
        if (++errors_ > rows_.max_bad_rows()) {
          if (may_go_out) write_output(unwritten_);
          throw InputError("{} (data.max_bad_rows, now {}, answers such rows with an error)",
                           error.what(), rows_.max_bad_rows());
        }
        line["error"] = error.what();
        unwritten_ += text_of(line) + '\n';
      }
      if (may_go_out && unwritten_.size() >= kMostUnwritten)
        write_output(std::exchange(unwritten_, {}));
    }
    if (may_go_out) write_output(std::exchange(unwritten_, {}));
    answered_ += std::ssize(pending_);
    pending_.clear();
    rows_.held().clear();
  }

 private:
  struct Pending {
    Place place;
    std::string problem;
    OutputLine line = OutputLine::object();
  };

  const TrainedModel& model_;
  InputRows& rows_;
  const PredictionOptions& options_;
  std::vector<Pending> pending_;
  std::string unwritten_;
  int64_t answered_ = 0;
  int64_t errors_ = 0;
};

/// Returns the label of the first row.
std::string score_rows(const TrainedModel& model, InputRows& rows, MetricSums& sums) {
  std::string first_label;
  std::vector<Place> places;
  for (bool more = true; more;) {
    const data::Row* row = rows.read();
    more = row != nullptr;
    if (more) places.push_back({row->part, row->line});
    if (more && first_label.empty()) first_label = rows.label();
    if (more ? !rows.held().is_full() : places.empty()) continue;
    const data::Batch batch = rows.held().batch(model.predictor().device);
    if (const auto odd = sums.add(model.predictor()(batch), batch))
      throw places[*odd].error(rows, kNotFinite);
    rows.held().clear();
    places.clear();
  }
  return first_label;
}

void score_stream(const TrainedModel& model, InputRows& rows, MetricSums& sums) {
  // By the count of the stream's tokens at the row's end.
  std::map<int64_t, Place> places;
  const int64_t length = stretch_length(model.predictor(), sums.classes());
  int64_t done = 0;
  for (bool more = true; more;) {
    const data::Row* row = rows.read();
    more = row != nullptr;
    const data::TokenRun stream = rows.held().stream();
    const int64_t held = std::ssize(stream.tokens);
    if (more) places.try_emplace(done + held, Place{row->part, row->line});
    const int64_t ready = more ? held - held % length : held;
    if (ready == 0) continue;
    for (int64_t first = 0; first < ready; first += length) {
      const data::TokenRun stretch = stream.part({first, first + length});
      if (const auto odd = score_stretch(model.predictor(), stretch, sums))
        throw places.upper_bound(done + first + *odd)->second.error(rows, kNotFinite);
    }
    rows.held().drop_tokens(ready);
    done += ready;
    places.erase(places.begin(), places.upper_bound(done));
  }
}

void log_warnings(const InputRows& rows) {
  for (const std::string& warning : rows.warnings()) log::warn("{}", warning);
}

void print_evaluation(const TrainedModel& model, const Evaluation& result, const std::string& name,
                      int64_t skipped_rows) {
  for (const auto& [metric, value] : result.metrics) {
    if (std::isfinite(value)) continue;
    throw InputError("the model's {} on {} is not finite; its loss is {:.4g}", metric, name,
                     result.metrics.at("loss"));
  }
  const bool is_stream = model.task() == config::Task::kNextToken;
  nlohmann::ordered_json report = {{"step", model.step()}, {"examples", result.examples}};
  report.update(nlohmann::ordered_json(result.metrics));
  if (model.task() == config::Task::kBinary) report["positive_label"] = model.positive_label();
  if (result.unknown > 0) report[is_stream ? "unknown_words" : "unknown_labels"] = result.unknown;
  if (skipped_rows > 0) report["skipped_rows"] = skipped_rows;
  write_output(report.dump() + '\n');
}

void evaluate_tokens(const TrainedModel& model, data::TokenStream stream, const std::string& name) {
  const checkpoint::Manifest& manifest = model.manifest();
  const data::Dataset rows(manifest.config(),
                           std::make_shared<data::TokenStream>(std::move(stream)),
                           manifest.data().vocabulary(0).id_count());
  if (rows.token_count() == 0) throw InputError("{} has no token to predict", name);
  print_evaluation(model,
                   evaluate(solo_group(), model.predictor(), rows, model.task(), manifest.data()),
                   name, 0);
}

}  // namespace

std::string prediction_json(const TrainedModel& model, const Prediction& prediction) {
  return text_with(OutputLine::object(), prediction, model);
}

void evaluate_file(const TrainedModel& model, const InputFile& input) {
  const checkpoint::Manifest& manifest = model.manifest();
  if (std::optional<data::TokenStream> stream = open_as_tokens(manifest, input)) {
    evaluate_tokens(model, *std::move(stream), input.path);
    return;
  }
  const bool is_stream = model.task() == config::Task::kNextToken;
  InputRows rows(manifest, input, data::Labels::kRequired);
  MetricSums sums(model.task(), manifest.data());
  std::string first_label;
  if (is_stream) {
    score_stream(model, rows, sums);
  } else {
    first_label = score_rows(model, rows, sums);
  }
  log_warnings(rows);

  const Evaluation result = sums.result();
  const std::string& name = rows.reader().parts().front();
  if (result.examples == 0) throw data::error_at(name, 1, "there is no usable row of data");
  if (!is_stream && result.unknown == result.examples) {
    throw InputError("no row of {} has a label that the model knows, such as {}; the first has {}",
                     name, quote(manifest.data().label(0)), quote(first_label));
  }
  print_evaluation(model, result, name, rows.reader().bad_rows());
}

void predict_file(const TrainedModel& model, const InputFile& input,
                  const PredictionOptions& options) {
  if (options.all_scores && model.task() == config::Task::kRegression) {
    throw InputError("--all_scores needs labels, and this model predicts a number");
  }
  InputRows rows(model.manifest(), input, data::Labels::kIgnored, options.keep_columns);
  Answers answers(model, rows, options);
  while (const data::Row* row = rows.read()) {
    answers.begin(*row);
    if (answers.is_full() || rows.would_wait()) answers.write();
  }
  answers.write();
  log_warnings(rows);
  if (answers.are_all_errors()) {
    throw InputError("every row of {} has an error", rows.reader().parts().front());
  }
}

}  // namespace lockstep::job
