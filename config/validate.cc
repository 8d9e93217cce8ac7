#include "config/validate.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "base/file_system.h"
#include "base/text.h"
#include "config/reflection.h"
#include "config/tables.h"
#include "config/task.h"
#include "config/transformer.h"

namespace lockstep::config {
namespace {

class ConsistencyCheck {
 public:
  ConsistencyCheck(const Job& job, const Origins& origins) : job_(job), origins_(origins) {}

  void check_data() const {
    const Data& data = job_.data();
    for (const auto& [field, path] : {std::pair{"data.train", data.train()},
                                      {"data.valid", data.valid()},
                                      {"data.cache_dir", data.cache_dir()},
                                      {"model.init_from", job_.model().init_from()}}) {
      if (const auto fault = fault_of_path(path)) refuse_if(true, field, *fault);
    }
    refuse_if(data.has_valid() && data.has_valid_fraction(), "data.valid_fraction",
              "holds rows out of data.train, and data.valid is set too; keep one of the two");
    refuse_if(data.has_split_seed() && !data.has_valid_fraction(), "data.split_seed",
              "needs data.valid_fraction");
    refuse_if(data.has_positive_label() && task_of(job_) != Task::kBinary, "data.positive_label",
              "needs model.loss: BINARY_CROSS_ENTROPY");
    refuse_if(data.value_first() && data.format() != Data::SLOTS, "data.value_first",
              "needs data.format: SLOTS");
    refuse_if((data.has_label_from() || data.has_label_pattern()) && data.format() != Data::LINES,
              data.has_label_from() ? "data.label_from" : "data.label_pattern",
              "needs data.format: LINES");
    refuse_if(data.format() == Data::TEXT && !data.has_next_token(), "data.format",
              "TEXT has no labels; for a language model add `next_token {}`, and for labelled "
              "lines use LINES");
    check_token_files();
    for (int i = 0; i < data.feature_size(); ++i) {
      const Feature& feature = data.feature(i);
      const std::string path = fmt::format("data.feature[{}]", i);
      if (feature.has_text()) check_given_ids(feature.text(), path + ".text");
      if (feature.text().has_char_ngrams())
        check_char_ngrams(feature.text(), path + ".text.char_ngrams");
      refuse_if(feature.text().has_buckets() && feature.text().has_min_count(),
                path + ".text.min_count",
                "applies to a vocabulary, and with `buckets` there is none");
      const Numbers& numbers = feature.numbers();
      refuse_if(numbers.has_size() && numbers.columns_size() > 0, path + ".numbers.size",
                "is for a list in the column of the feature's name, and `columns` is set too");
      refuse_if(numbers.has_size() && numbers.dates(), path + ".numbers.size",
                "is for a list of numbers, and a cell of `dates` holds one date");
    }
  }

  void check_labels() const {
    const Data& data = job_.data();
    const Task task = task_of(job_);
    refuse_if(data.has_label_separator() && !has_label_lists(task), "data.label_separator",
              "needs model.loss: MULTI_LABEL, or data.tagging");
    refuse_if(data.class_weights() != Data::EQUAL &&
                  (task == Task::kRegression || task == Task::kNextToken),
              "data.class_weights", "needs labels that are classes");
    refuse_if(data.has_weight() && task == Task::kNextToken, "data.weight",
              "does not apply to a language model, whose rows are one stream");
    refuse_if((data.tagging() || data.format() == Data::CONLL) && task != Task::kTagging,
              data.tagging() ? "data.tagging" : "data.format",
              "a tag for each word needs model.loss: CROSS_ENTROPY, and neither `next_token` nor "
              "`tagging: false`");
  }

  void check_tagging() const {
    const int features = job_.data().feature_size();
    for (int i = 0; const Feature& feature : job_.data().feature()) {
      const Text& text = feature.text();
      const std::string path = fmt::format("data.feature[{}]", i++);
      refuse_if(!follows_words(feature), path,
                "to tag words, it must be text of one column, without `ngrams` or CHARACTERS");
      refuse_if(
          text.has_tokenizer_file() && features > 1, path,
          "has a tokenizer_file, whose pieces would not line up with another feature's words");
      refuse_if(text.has_max_tokens() && (features > 1 || text.has_char_ngrams()),
                path + ".text.max_tokens",
                "cuts a sentence into windows, which takes a single feature without `char_ngrams`");
    }
  }

  void check_language_model() const {
    const Data& data = job_.data();
    refuse_if(data.feature_size() != 1 || !data.feature(0).has_text(), "data.next_token",
              "needs exactly one feature, of text");
    refuse_if(data.has_label(), "data.label", "a language model's label is the next token");
    refuse_if(job_.model().loss() != Model::CROSS_ENTROPY, "model.loss",
              "a language model needs CROSS_ENTROPY");
    const Text& text = data.feature(0).text();
    refuse_if(
        text.ngrams() > 1 || text.has_char_ngrams() || text.has_buckets() || text.has_max_tokens(),
        "data.feature[0].text",
        "a language model predicts every token from a vocabulary, so it takes no `ngrams`, "
        "`char_ngrams`, `buckets` or `max_tokens`; `min_count` makes the vocabulary smaller");
  }

  void check_layers() const {
    for (int i = 0; i < job_.model().layer_size(); ++i) {
      const Layer& layer = job_.model().layer(i);
      const std::string path = fmt::format("model.layer[{}]", i);
      refuse_if(layer.linear().has_init_bias() && !layer.linear().bias(), path,
                "has an `init_bias`, and no bias");
      const Recurrent& recurrent = layer.has_gru() ? layer.gru() : layer.lstm();
      refuse_if(recurrent.dropout() > 0 && recurrent.layers() == 1, path,
                "its dropout acts between layers, and it has one; use a dropout layer");
      refuse_if(recurrent.bidirectional() && job_.data().has_next_token(), path,
                "is bidirectional, so a language model would see the token that it predicts");
    }
  }

  void check_groups() const {
    for (int i = 0; const Optimizer::Group& group : job_.optimizer().group()) {
      refuse_if(group.frozen() && group.has_learning_rate_scale(),
                fmt::format("optimizer.group[{}].learning_rate_scale", i++),
                "has no effect on weights that are frozen");
    }
  }

  void check_evaluation() const {
    refuse_if(job_.optimizer().has_ema_debias() && !job_.optimizer().has_ema_decay(),
              "optimizer.ema_debias", "needs optimizer.ema_decay");
    const Train& train = job_.train();
    const bool has_rows = has_validation_rows(job_);
    constexpr std::string_view kNeedsRows = "needs data.valid or data.valid_fraction";
    refuse_if(train.has_eval_every() && !has_rows, "train.eval_every", kNeedsRows);
    refuse_if(train.has_patience() && !has_rows, "train.patience", kNeedsRows);
    refuse_if(train.has_patience() && train.best_metric() == "last", "train.patience",
              "needs a metric to wait for, and train.best_metric is \"last\"");
    if (train.best_metric() == "auto" || train.best_metric() == "last") return;
    refuse_if(!has_rows, "train.best_metric", kNeedsRows);
    const std::vector<std::string> names = metric_names(task_of(job_));
    refuse_if(std::ranges::count(names, train.best_metric()) == 0, "train.best_metric",
              fmt::format("this job reports no {}; {}", quote(train.best_metric()),
                          suggest(train.best_metric(), names)));
  }

 private:
  void check_char_ngrams(const Text& text, const std::string& path) const {
    const Text::CharNgrams& lengths = text.char_ngrams();
    refuse_if(
        lengths.min() > lengths.max(), path,
        fmt::format("has a `min` of {}, above its `max` of {}", lengths.min(), lengths.max()));
    refuse_if(text.tokenizer() == Text::CHARACTERS, path,
              "are pieces of words; for runs of CHARACTERS, set `ngrams`");
  }

  void check_token_files() const {
    const Data& data = job_.data();
    if (data.format() != Data::TOKENS) {
      refuse_if(data.has_token_bytes(), "data.token_bytes", "needs data.format: TOKENS");
      return;
    }
    refuse_if(!data.has_next_token(), "data.format",
              "TOKENS has no labels; for a language model add `next_token {}`");
    refuse_if(data.token_bytes() == 3, "data.token_bytes", "must be 2 or 4, not 3");
    refuse_if(data.has_valid_fraction(), "data.valid_fraction",
              "holds out rows, and TOKENS has none; name a file as data.valid");
    for (const auto& [is_set, field] :
         {std::pair{!data.columns().empty(), "data.columns"},
          {data.has_delimiter(), "data.delimiter"},
          {data.has_encoding(), "data.encoding"},
          {!data.feature(0).text().columns().empty(), "data.feature[0].text.columns"}}) {
      refuse_if(is_set, field, "does not apply to TOKENS, which holds nothing but ids");
    }
  }

  /// Ids are given by a `tokenizer_file`, or by files of TOKENS.
  void check_given_ids(const Text& text, const std::string& path) const {
    if (!text.has_tokenizer_file() && job_.data().format() != Data::TOKENS) {
      refuse_if(text.has_vocabulary_size() || !text.end_id().empty(),
                path + (text.has_vocabulary_size() ? ".vocabulary_size" : ".end_id"),
                "needs `tokenizer_file`, or data.format: TOKENS");
      return;
    }
    if (const auto fault = fault_of_path(text.tokenizer_file()))
      refuse_if(true, path + ".tokenizer_file", *fault);
    for (const auto& [is_set, field] : {std::pair{text.has_tokenizer(), ".tokenizer"},
                                        {text.ngrams() > 1, ".ngrams"},
                                        {text.has_char_ngrams(), ".char_ngrams"},
                                        {text.has_buckets(), ".buckets"},
                                        {text.has_min_count(), ".min_count"}}) {
      refuse_if(is_set, path + field,
                fmt::format("does not apply, since {} decides the tokens and their ids",
                            text.has_tokenizer_file() ? "`tokenizer_file`" : "the format TOKENS"));
    }
    refuse_if(std::ranges::any_of(text.end_id(), [](int32_t id) { return id < 0; }),
              path + ".end_id", "must be at least 0");
  }

  void refuse_if(bool is_wrong, const std::string& path, std::string_view cause) const {
    if (is_wrong) throw origins_.error(path, cause);
  }

  const Job& job_;
  const Origins& origins_;
};

/// Refuses settings that contradict each other, or that would have no effect.
void check_consistency(const Job& job, const Origins& origins) {
  const ConsistencyCheck check(job, origins);
  check.check_data();
  check.check_labels();
  if (job.data().has_next_token()) check.check_language_model();
  if (task_of(job) == Task::kTagging) check.check_tagging();
  check.check_layers();
  check.check_groups();
  check.check_evaluation();
}

std::optional<double> number_in(const Message& message, const FieldDescriptor& field) {
  const auto& reflection = *message.GetReflection();
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32: return reflection.GetInt32(message, &field);
    case FieldDescriptor::CPPTYPE_INT64:
      return static_cast<double>(reflection.GetInt64(message, &field));
    case FieldDescriptor::CPPTYPE_DOUBLE: return reflection.GetDouble(message, &field);
    default: return std::nullopt;
  }
}

/// Such as "at least 1", for the first rule that `value` breaks.
std::optional<std::string> broken_bound(double value, const FieldDescriptor& field) {
  if (!(std::abs(value) <= std::numeric_limits<float>::max())) return "a finite 32-bit number";
  std::optional<std::string> broken;
  const auto check = [&](const auto& rule, std::string_view words, auto holds) {
    const double bound = field.options().GetExtension(rule);
    if (field.options().HasExtension(rule) && !holds(value, bound)) {
      broken = fmt::format("{} {}", words, bound);
    }
  };
  check(at_least, "at least", std::greater_equal());
  check(above, "above", std::greater());
  check(at_most, "at most", std::less_equal());
  check(below, "below", std::less());
  return broken;
}

void check_schema_rules(const Message& message, const std::string& parent, const Origins& origins) {
  const Descriptor& type = *message.GetDescriptor();
  const auto* kind = type.FindOneofByName("kind");
  if (kind != nullptr && !message.GetReflection()->HasOneof(message, kind)) {
    std::vector<std::string> kinds(kind->field_count());
    for (int i = 0; i < kind->field_count(); ++i)
      kinds[i] = fmt::format("{} {{}}", kind->field(i)->name());
    throw origins.error(parent, "needs one of " + join(kinds));
  }
  for (const FieldDescriptor* field : fields_of(type)) {
    const std::vector<int> indices = set_indices(message, *field);
    if (indices.empty() && field->options().GetExtension(needed)) {
      throw origins.error(field_path(parent, *field), "is missing");
    }
    for (const int index : indices) {
      const std::string path = field_path(parent, *field, index);
      if (is_message(*field)) {
        check_schema_rules(child(message, *field, index), path, origins);
      } else if (value_text(message, *field, index) == "\"\"") {
        throw origins.error(path, "is empty");
      } else if (const auto value =
                     index == kSingular ? number_in(message, *field) : std::nullopt) {
        if (const auto bound = broken_bound(*value, *field)) {
          throw origins.error(path, fmt::format("must be {}, not {}", *bound, *value));
        }
      }
    }
  }
}

void check_wiring(const Job& job, const Origins& origins) {
  std::vector<std::string> known;
  const auto declare = [&](const std::string& name, const std::string& path) {
    if (std::ranges::count(known, name) != 0) {
      throw origins.error(path, fmt::format("the name {} is already taken", quote(name)));
    }
    known.push_back(name);
  };
  for (int i = 0; i < job.data().feature_size(); ++i) {
    declare(job.data().feature(i).name(), fmt::format("data.feature[{}].name", i));
  }

  const std::vector<std::string> layers = layer_names(job.model());
  std::vector<std::string> read = {layers.back()};
  for (int i = 0; i < job.model().layer_size(); ++i) {
    const std::string path = fmt::format("model.layer[{}]", i);
    for (const std::string& input : layer_inputs(job, i)) {
      if (std::ranges::count(known, input) == 0) {
        throw origins.error(path + ".input",
                            fmt::format("no feature or earlier layer is named {}; {}", quote(input),
                                        suggest(input, known)));
      }
      read.push_back(input);
    }
    if (const Linear& linear = job.model().layer(i).linear(); linear.has_tied_to()) {
      const auto tied = std::ranges::find(layers, linear.tied_to()) - layers.begin();
      const Layer& owner = job.model().layer(static_cast<int>(std::min<int64_t>(tied, i)));
      if (!owner.has_embedding() && !owner.has_transformer()) {
        throw origins.error(
            path + ".linear.tied_to",
            fmt::format("no earlier embedding or transformer is named {}; the layers are {}",
                        quote(linear.tied_to()), join(layers)));
      }
    }
    declare(layers[i], path + ".name");
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    if (std::ranges::count(read, layers[i]) != 0) continue;
    throw origins.error(fmt::format("model.layer[{}]", i), "no later layer reads its output");
  }
}

}  // namespace

void validate(const Job& job, const Origins& origins) {
  check_schema_rules(job, "", origins);
  if (job.name().find('/') != std::string::npos || job.name() == "." || job.name() == "..") {
    throw origins.error("name", "must be usable as a folder's name; for a path, use --run_dir");
  }
  check_consistency(job, origins);
  check_wiring(job, origins);
  check_tables(job, origins);
  check_transformers(job, origins);
}

void check_lanes(const LoadedJob& config, int ranks) {
  if (const int lanes = config.job.train().lanes(); lanes > 0 && lanes < ranks) {
    throw config.origins.error(
        "train.lanes",
        fmt::format("is {}, but {} ranks need at least as many lanes; start fewer ranks, or "
                    "raise it, which changes the bits",
                    lanes, ranks));
  }
}

std::vector<std::string> layer_names(const Model& model) {
  std::vector<std::string> names;
  std::map<int, int> count_by_kind;
  for (const Layer& layer : model.layer()) {
    const std::string_view kind = Layer::descriptor()->FindFieldByNumber(layer.kind_case())->name();
    const int count = count_by_kind[layer.kind_case()]++;
    names.push_back(layer.has_name() ? layer.name() : fmt::format("{}_{}", kind, count));
  }
  return names;
}

std::vector<std::string> layer_inputs(const Job& job, int index) {
  const auto& named = job.model().layer(index).input();
  if (!named.empty()) return {named.begin(), named.end()};
  return {index == 0 ? job.data().feature(0).name() : layer_names(job.model())[index - 1]};
}

}  // namespace lockstep::config
