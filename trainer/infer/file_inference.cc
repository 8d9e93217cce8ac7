#include "trainer/infer/file_inference.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "trainer/infer/evaluation.h"
#include "trainer/infer/prediction_line.h"

namespace lockstep::job {
namespace {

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
    const std::span cells = std::span(row.cells).last(options_.keep_columns.size());
    pending_.push_back(
        {{row.part, row.line}, row.problem, {options_.keep_columns, {cells.begin(), cells.end()}}});
  }

  bool is_full() const {
    return rows_.held().is_full() || std::ssize(pending_) == kEvaluationBatch;
  }
  bool are_all_errors() const { return errors_ > 0 && errors_ == answered_; }

  void write() {
    const std::vector<Prediction> predictions =
        pending_.empty() ? std::vector<Prediction>()
                         : model_.predict(rows_.held(), options_.details);
    // With all scores, a line is many times the size of its prediction, so few exist at once.
    constexpr size_t kMostUnwritten = 1 << 20;
    const bool may_go_out = !rows_.reader().awaits_columns();
    for (auto next = predictions.begin(); const auto& [place, problem, kept] : pending_) {
      const Prediction* prediction = problem.empty() ? &*next++ : nullptr;
      if (prediction != nullptr && prediction->is_finite) {
        unwritten_ += prediction_json(model_, *prediction, kept) + '\n';
      } else {
        const InputError error = place.error(rows_, prediction != nullptr ? kNotFinite : problem);
        if (++errors_ > rows_.max_bad_rows()) {
          if (may_go_out) write_output(unwritten_);
          throw InputError("{} (data.max_bad_rows, now {}, answers such rows with an error)",
                           error.what(), rows_.max_bad_rows());
        }
        unwritten_ += error_json(model_, error.what(), kept) + '\n';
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
    KeptCells kept;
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

nlohmann::ordered_json describe_tally(const Tally& tally) {
  return {{"precision", tally.precision()},
          {"recall", tally.recall()},
          {"f1", tally.f1()},
          {"count", tally.actual}};
}

/// For each of the model's labels that was right or predicted, or each such type of entity.
nlohmann::ordered_json describe_classes(const TrainedModel& model, const MetricSums& sums) {
  const bool has_entities = !model.entity_tags().empty();
  const Tallies& tallies = has_entities ? sums.entities() : sums.tallies();
  std::map<std::string, nlohmann::ordered_json> classes;
  for (int32_t label = 0; label < sums.classes(); ++label) {
    const auto found = tallies.find(has_entities ? model.entity_tags()[label].type : label);
    if (found == tallies.end()) continue;
    const std::string name = model.name_of(label);
    nlohmann::ordered_json& entry =
        classes[std::string(has_entities ? data::entity_type(name) : name)];
    entry = describe_tally(found->second);
    if (!model.thresholds().empty())
      entry["threshold"] = std::round(100.0 * model.thresholds()[label]) / 100;
  }
  return classes;
}

nlohmann::ordered_json describe_confusions(const TrainedModel& model,
                                           const Confusions& confusions) {
  constexpr size_t kMostListed = 20;
  std::vector<std::pair<Confusions::key_type, int64_t>> ranked(confusions.begin(),
                                                               confusions.end());
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.second; });
  ranked.resize(std::min(ranked.size(), kMostListed));
  nlohmann::ordered_json list = nlohmann::ordered_json::array();
  for (const auto& [labels, count] : ranked) {
    list.push_back({{"label", model.name_of(labels.first)},
                    {"predicted", model.name_of(labels.second)},
                    {"count", count}});
  }
  return list;
}

/// `per_class` may be null.
void print_evaluation(const TrainedModel& model, const Evaluation& result, const std::string& name,
                      int64_t skipped_rows, const MetricSums* per_class) {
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
  if (per_class != nullptr) {
    report["per_class"] = describe_classes(model, *per_class);
    report["confusions"] = describe_confusions(model, per_class->confusions());
  }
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
                   name, 0, nullptr);
}

}  // namespace

void evaluate_file(const TrainedModel& model, const InputFile& input, bool per_class) {
  if (per_class && model.manifest().data().label().empty()) {
    throw InputError("--per_class needs labels, and this model predicts {}",
                     model.task() == config::Task::kRegression ? "a number" : "the next token");
  }
  const checkpoint::Manifest& manifest = model.manifest();
  if (std::optional<data::TokenStream> stream = open_as_tokens(manifest, input)) {
    evaluate_tokens(model, *std::move(stream), input.path);
    return;
  }
  const bool is_stream = model.task() == config::Task::kNextToken;
  InputRows rows(manifest, input, data::Labels::kRequired);
  MetricSums sums(model.task(), manifest.data(),
                  {.thresholds = model.thresholds(), .counts_confusions = per_class});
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
  const auto is_known = [](const auto& entry) {
    return entry.first >= 0 && entry.second.actual > 0;
  };
  if (!is_stream && result.unknown > 0 && std::ranges::none_of(sums.tallies(), is_known)) {
    throw InputError("no row of {} has a label that the model knows, such as {}; the first has {}",
                     name, quote(manifest.data().label(0)), quote(first_label));
  }
  print_evaluation(model, result, name, rows.reader().bad_rows(), per_class ? &sums : nullptr);
}

void predict_file(const TrainedModel& model, const InputFile& input,
                  const PredictionOptions& options) {
  check_details(model, options.details, "--");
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
