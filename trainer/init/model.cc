#include "trainer/init/model.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <span>

#include "base/error.h"
#include "config/validate.h"

namespace lockstep::init {
namespace {

/// Adds to the job what some lines of a config say.
void add(const std::string& text, config::Job& job) {
  if (!google::protobuf::TextFormat::MergeFromString(text, &job)) throw RuntimeError("{}", text);
}

/// Layers and features share one space of names, and a vector has whatever name its column has.
std::string unclaimed(std::string name, const config::Data& settings) {
  while (std::ranges::count(settings.feature(), name, &config::Feature::name) > 0) name += '_';
  return name;
}

/// Of words, or of LIBSVM's pairs, which mostly stand for words.
bool is_bag(const config::Feature& feature) {
  return feature.has_text() || feature.ids().weighted();
}

/// Adds layers that make one row of numbers of each example. Returns its name, if it is a feature.
std::optional<std::string> add_inputs(config::Job& job) {
  config::Model& model = *job.mutable_model();
  config::Layer concat;
  for (const config::Feature& feature : job.data().feature()) {
    concat.add_input(feature.has_numbers() ? feature.name()
                                           : unclaimed(feature.name() + "_pooled", job.data()));
    if (feature.has_numbers()) continue;
    config::Layer& embedding = *model.add_layer();
    embedding.add_input(feature.name());
    const int columns = feature.ids().columns_size();
    const int32_t id_dim = columns > 50 ? 8 : 16;
    embedding.mutable_embedding()->set_dim(is_bag(feature) ? 64 : id_dim);
    model.add_layer()->mutable_sequence_pool()->set_pooltype(
        feature.ids().weighted() ? config::SequencePool::SUM : config::SequencePool::AVERAGE);
    if (columns > 1) model.add_layer()->mutable_flatten();
    if (job.data().feature_size() == 1) return {};
    model.mutable_layer()->rbegin()->set_name(*concat.input().rbegin());
  }
  if (concat.input_size() == 1) return concat.input(0);
  concat.mutable_concat();
  *model.add_layer() = concat;
  return {};
}

struct PaceForSize {
  /// In rows or tokens.
  int64_t up_to;
  int32_t batch_size;
  int32_t epochs;
};

constexpr PaceForSize kPacesByRows[] = {{500, 16, 8},          {2'000, 32, 8},
                                        {50'000, 64, 8},       {1'000'000, 256, 4},
                                        {10'000'000, 1024, 2}, {INT64_MAX, 2048, 1}};
constexpr PaceForSize kPacesForScarceLabels[] = {
    {500, 16, 20}, {3'000, 32, 20}, {20'000, 64, 10}, {200'000, 64, 4}, {INT64_MAX, 512, 3}};
constexpr PaceForSize kPacesBySentences[] = {
    {500, 8, 8}, {50'000, 32, 8}, {1'000'000, 128, 3}, {INT64_MAX, 512, 1}};
constexpr PaceForSize kPacesByTokens[] = {{5'000, 4, 10},
                                          {200'000, 16, 10},
                                          {2'000'000, 32, 6},
                                          {20'000'000, 64, 2},
                                          {INT64_MAX, 128, 1}};

/// Embeddings fit their rows within some hundred steps. Numbers take longer, as inputs or labels.
int64_t least_steps(const config::Job& job) {
  const bool has_only_numbers =
      std::ranges::all_of(job.data().feature(), &config::Feature::has_numbers);
  return has_only_numbers || job.model().loss() == config::Model::SQUARED_ERROR ? 3'000 : 400;
}

/// Each of a batch's rows covers `span` of the `size`. A small file gets more epochs.
void set_pace(std::span<const PaceForSize> paces, int64_t size, int64_t span, Proposal& proposal) {
  constexpr int64_t kMostEpochs = 100;
  const PaceForSize& pace = *std::ranges::lower_bound(paces, size, {}, &PaceForSize::up_to);
  const int64_t steps = 1 + size / (pace.batch_size * span);
  config::Train& train = *proposal.job.mutable_train();
  train.set_batch_size(pace.batch_size);
  train.set_epochs(static_cast<int32_t>(
      std::clamp<int64_t>(least_steps(proposal.job) / steps, pace.epochs, kMostEpochs)));
}

void keep_best_model(const std::string& metric, Proposal& proposal) {
  if (!config::has_validation_rows(proposal.job)) return;
  proposal.job.mutable_train()->set_best_metric(metric);
  proposal.explain("train.best_metric", "Later epochs may overfit, so the best model is kept.");
}

/// For text whose labels have few rows each, or are several for a row.
void add_network_for_scarce_labels(int64_t rows, Proposal& proposal) {
  constexpr auto kNetwork = R"(
    model {{
      layer {{ embedding {{ dim: {} }} }}
      layer {{ sequence_pool {{ pooltype: SQRT }} }}
      layer {{ dropout {{ rate: 0.5 }} }}
      layer {{ linear {{}} }}
    }}
    optimizer {{ adam {{}} learning_rate: 0.003 schedule {{ linear {{}} }} }})";
  // The table has at most 2^26 numbers, and most often far fewer.
  const int32_t buckets = proposal.job.data().feature(0).text().buckets();
  add(fmt::format(kNetwork, buckets <= 1 << 16 ? 256 : std::clamp((1 << 25) / buckets, 64, 128)),
      proposal.job);
  proposal.explain("model", "The pooled embeddings of a row, and a linear classifier.");
  set_pace(kPacesForScarceLabels, rows, 1, proposal);
  if (rows > 5'000 || !config::has_validation_rows(proposal.job)) return;
  proposal.job.mutable_train()->set_best_metric("last");
  proposal.explain("train.best_metric",
                   "So few validation rows would choose among epochs by chance.");
}

}  // namespace

void add_network(int64_t rows, Proposal& proposal) {
  config::Job& job = proposal.job;
  const config::Feature& first = job.data().feature(0);
  if (job.data().feature_size() == 1 && first.has_text() &&
      (first.text().has_char_ngrams() || job.model().loss() == config::Model::MULTI_LABEL)) {
    add_network_for_scarce_labels(rows, proposal);
    return;
  }
  config::Model& model = *job.mutable_model();
  const bool has_bag = is_bag(job.data().feature(0));
  const std::optional<std::string> input = add_inputs(job);
  if (has_bag && job.data().feature_size() == 1 && model.loss() != config::Model::SQUARED_ERROR) {
    // It gains accuracy to the end, even while its loss rises, so the last model is kept.
    proposal.explain("model", "The pooled embeddings of a row, and a linear classifier.");
    model.add_layer()->mutable_dropout()->set_rate(0.1);
  } else {
    proposal.explain("model", "One row of numbers for each example, and two hidden layers.");
    for (const int32_t units : {128, 64}) {
      config::Linear& linear = *model.add_layer()->mutable_linear();
      linear.set_units(rows > 100'000 ? 2 * units : units);
      linear.set_activation(config::Linear::RELU);
    }
    if (input) model.mutable_layer(0)->add_input(*input);
    keep_best_model("loss", proposal);
  }
  add("model { layer { linear {} } } optimizer { adam {} schedule { linear {} } }", job);
  job.mutable_optimizer()->set_learning_rate(has_bag ? 0.01 : 0.003);
  for (int i = 0; const std::string& name : config::layer_names(model)) {
    const std::string free = unclaimed(name, job.data());
    if (free != name) model.mutable_layer(i)->set_name(free);
    ++i;
  }
  set_pace(kPacesByRows, rows, 1, proposal);
}

void add_two_towers(int64_t rows, Proposal& proposal) {
  add(R"(
    model {
      layer { input: "user" name: "users" embedding { dim: 32 } }
      layer { sequence_pool {} }
      layer { name: "user_tower" dropout { rate: 0.5 } }
      layer { input: "item" name: "items" embedding { dim: 32 } }
      layer { sequence_pool {} }
      layer { name: "item_tower" dropout { rate: 0.5 } }
      layer { input: ["user_tower", "item_tower"] name: "match" dot {} }
      layer { input: ["match", "user_tower", "item_tower"] concat {} }
      layer { linear { units: 64 activation: RELU } }
      layer { linear {} }
    }
    optimizer { adagrad {} learning_rate: 0.05 })",
      proposal.job);
  proposal.explain(
      "model", "Two towers: a user's vector, an item's and their product, then a hidden layer.");
  set_pace(kPacesByRows, rows, 1, proposal);
  keep_best_model("loss", proposal);
}

void add_tagging_network(int64_t sentences, Proposal& proposal) {
  add(R"(
    model {
      layer { embedding { dim: 64 } }
      layer { sequence_pool {} }
      layer { dropout { rate: 0.3 } }
      layer { lstm { units: 64 bidirectional: true } }
      layer { dropout { rate: 0.3 } }
      layer { linear {} }
    }
    optimizer { adam {} learning_rate: 0.01 schedule { linear {} } })",
      proposal.job);
  proposal.explain("model",
                   "A word is the average of its pieces, and an LSTM reads the words both ways.");
  set_pace(kPacesBySentences, sentences, 1, proposal);
}

void add_language_network(int64_t tokens, Proposal& proposal) {
  constexpr auto kNetwork = R"(
    model {{
      layer {{ name: "words" embedding {{ dim: {0} }} }}
      layer {{ dropout {{ rate: 0.2 }} }}
      layer {{ lstm {{ units: {0} }} }}
      layer {{ dropout {{ rate: 0.2 }} }}
      layer {{ linear {{ tied_to: "words" }} }}
      init_range: 0.1
    }}
    optimizer {{ adam {{}} learning_rate: 0.005 schedule {{ linear {{}} }} clip_norm: 1 }})";
  add(fmt::format(kNetwork, tokens > 200'000 ? 200 : 128), proposal.job);
  proposal.explain("model", "An LSTM, whose output layer shares the table of embeddings.");
  set_pace(kPacesByTokens, tokens, proposal.job.data().next_token().window(), proposal);
  keep_best_model("perplexity", proposal);
}

}  // namespace lockstep::init
