#include "trainer/infer/prediction_line.h"

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace lockstep::job {
namespace {

/// Its numbers are floats, which print without false digits.
using OutputLine = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool,
                                        int64_t, uint64_t, float>;

bool is_key_of_result(const std::string& key, config::Task task) {
  std::vector keys = {"label",          "score", "scores", "log_probability",
                      "positive_label", "error", "top_k"};
  if (task == config::Task::kMultiLabel) keys.insert(keys.end(), {"labels", "label_scores"});
  if (task == config::Task::kTagging)
    keys.insert(keys.end(), {"words", "tags", "tag_scores", "entities"});
  return std::ranges::count(keys, key) != 0;
}

OutputLine as_json(const data::Cell& cell) {
  if (cell.empty()) return nullptr;
  return cell.size() == 1 ? OutputLine(cell[0]) : OutputLine(cell);
}

/// A kept column must take the place of neither a result nor another column.
OutputLine line_with(const KeptCells& kept, config::Task task) {
  OutputLine line = OutputLine::object();
  for (size_t i = 0; std::string key : kept.columns) {
    if (is_key_of_result(key, task)) {
      while (std::ranges::count(kept.columns, key) != 0) key.insert(0, "input_");
    }
    line[key] = as_json(kept.cells[i++]);
  }
  return line;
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

OutputLine scores_of(const TrainedModel& model, const Prediction& prediction) {
  OutputLine scores = OutputLine::object();
  for (int32_t id = 0; const float probability : prediction.probabilities) {
    scores.get_ref<OutputLine::object_t&>().emplace_back(model.name_of(id++), probability);
  }
  return scores;
}

OutputLine top_of(const TrainedModel& model, const Prediction& prediction) {
  OutputLine top = OutputLine::array();
  for (const auto& [label, score] : prediction.top) {
    top.push_back({{"label", model.name_of(label)}, {"score", score}});
  }
  return top;
}

void add_labels(const TrainedModel& model, const Prediction& prediction, OutputLine& line) {
  line["labels"] = OutputLine::array();
  line["label_scores"] = OutputLine::array();
  for (const auto& [label, score] : prediction.labels) {
    line["labels"].push_back(model.name_of(label));
    line["label_scores"].push_back(score);
  }
}

OutputLine entities_of(const TrainedModel& model, const Prediction& sentence) {
  std::vector<data::Tag> tags;
  for (const Prediction& word : sentence.tags) tags.push_back(model.entity_tags()[word.choice]);
  OutputLine entities = OutputLine::array();
  for (const auto& [begin, end, type] : data::find_entities(tags)) {
    const std::string tag = model.name_of(sentence.tags[begin].choice);
    entities.push_back(
        {{"type", data::entity_type(tag)},
         {"text", join({sentence.words.begin() + begin, sentence.words.begin() + end}, " ")},
         {"start", begin},
         {"end", end}});
  }
  return entities;
}

void add_tags(const TrainedModel& model, const Prediction& sentence, OutputLine& line) {
  line["words"] = sentence.words;
  line["tags"] = OutputLine::array();
  line["tag_scores"] = OutputLine::array();
  if (!model.entity_tags().empty()) line["entities"] = entities_of(model, sentence);
  for (const Prediction& word : sentence.tags) {
    line["tags"].push_back(model.name_of(word.choice));
    line["tag_scores"].push_back(word.score);
    if (!word.top.empty()) line["top_k"].push_back(top_of(model, word));
    if (!word.probabilities.empty()) line["scores"].push_back(scores_of(model, word));
  }
}

}  // namespace

std::string prediction_json(const TrainedModel& model, const Prediction& prediction,
                            const KeptCells& kept) {
  const config::Task task = model.task();
  OutputLine line = line_with(kept, task);
  if (task == config::Task::kRegression) return text_with_value(line, prediction.value);
  if (task == config::Task::kTagging) {
    add_tags(model, prediction, line);
  } else if (task == config::Task::kMultiLabel) {
    add_labels(model, prediction, line);
  } else {
    line["label"] = model.name_of(prediction.choice);
    line["score"] = prediction.score;
  }
  if (task == config::Task::kBinary) line["positive_label"] = model.positive_label();
  if (task == config::Task::kNextToken)
    line["log_probability"] = static_cast<float>(prediction.log_probability);
  if (!prediction.top.empty()) line["top_k"] = top_of(model, prediction);
  if (!prediction.probabilities.empty()) line["scores"] = scores_of(model, prediction);
  return text_of(line);
}

std::string error_json(const TrainedModel& model, std::string_view error, const KeptCells& kept) {
  OutputLine line = line_with(kept, model.task());
  line["error"] = error;
  return text_of(line);
}

void check_details(const TrainedModel& model, Details details, std::string_view dashes) {
  if (details.top_k < 0)
    throw InputError("{}top_k must be at least 0, not {}", dashes, details.top_k);
  if (model.task() != config::Task::kRegression || (!details.all_scores && details.top_k == 0))
    return;
  throw InputError("{}{} needs labels, and this model predicts a number", dashes,
                   details.all_scores ? "all_scores" : "top_k");
}

}  // namespace lockstep::job
