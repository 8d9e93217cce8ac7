#include "trainer/model/network.h"
#include <algorithm>
#include <map>
#include "base/text.h"
#include "config/tables.h"
#include "config/transformer.h"
#include "config/validate.h"
#include "trainer/data/labels.h"
#include "trainer/model/make_layer.h"
#include "trainer/model/objective.h"
#include "trainer/nn/layers.h"
#include "trainer/ops/shape.h"

namespace lockstep::job {
namespace {

/// Says in the config's terms what the ops would say in theirs.
void check_inputs(const config::Layer& layer, const std::string& name, const Spec& input) {
  if (layer.has_custom() || layer.has_transformer()) return;
  if (layer.has_embedding() == is_float(input.dtype)) {
    throw InputError("{} {}", quote(name),
                     layer.has_embedding()
                         ? "is not a feature of text or ids, which an embedding's input must be"
                         : "holds ids, which must go through an embedding first");
  }
  if ((layer.has_lstm() || layer.has_gru() || layer.has_sequence_pool()) && input.levels.empty()) {
    throw InputError("needs a row for each token, but {} is already pooled to one for each example",
                     quote(name));
  }
}

void check_same_rows(const std::vector<Extent>& rows, const std::vector<std::string>& names) {
  for (size_t i = 1; i < rows.size(); ++i) {
    if (rows[i] == rows[0]) continue;
    throw InputError(
        "{} and {} have different rows; pool or flatten each to one row for each example",
        quote(names[0]), quote(names[i]));
  }
}

void check_output(const Spec& output, const Spec& labels, config::Task task, int64_t width) {
  if (output.rows != labels.rows && task == config::Task::kTagging) {
    throw InputError(
        "must give a row for each word, to tag it. Pool a feature with `char_ngrams` once, which "
        "makes a word of its pieces, and pool no other");
  }
  if (output.rows != labels.rows) {
    throw InputError(
        "{}", task == config::Task::kNextToken
                  ? "gives a row for each sequence, but a language model needs one for "
                    "each token; leave out pooling and flattening"
                  : "gives a row for each token, but the loss needs one for each example; add a "
                    "sequence_pool layer, or `flatten` after one");
  }
  if (output.row_shape != Shape{width}) {
    throw InputError("gives {} values, but {}; end with `layer {{ linear {{}} }}`", output.width(),
                     width > 1 && task != config::Task::kNextToken
                         ? fmt::format("there are {} labels", width)
                         : fmt::format("the loss needs {}", width));
  }
}

/// The columns of an `ids` feature are sequences of one length. Rows that are in no sequence are
/// as good as sequences of one.
std::optional<int64_t> sequence_length(const Spec& input, const config::Data& settings,
                                       const Tensors& features) {
  if (input.levels.empty()) return 1;
  for (int i = 0; i < settings.feature_size(); ++i) {
    const OffsetLevels& levels = features[i].spec().levels;
    if (settings.feature(i).has_ids() && levels.size() == 2 &&
        levels.front() == input.levels.back())
      return settings.feature(i).ids().columns_size();
  }
  return std::nullopt;
}

bool may_set_width(const config::Layer& layer) { return layer.has_linear() || layer.has_custom(); }

void tie_weights(nn::Layer& linear, const nn::Layer& embedding) {
  const Tensor table = embedding.state().front().tensor;
  const Shape needed = linear.parameters().front().tensor.shape();
  if (needed != table.shape()) {
    throw InputError(
        "has {} units and {} inputs, so it cannot share the table of {}, which has {} "
        "ids and a dim of {}",
        needed[0], needed[1], quote(embedding.name()), table.rows(), table.width());
  }
  linear.replace_tensor("weight", table);
}

void check_dot(const Tensors& inputs, const std::vector<std::string>& names) {
  if (inputs.size() != 2) throw InputError("takes two inputs, not {}", inputs.size());
  if (inputs[0].width() == inputs[1].width()) return;
  throw InputError("needs inputs of one width, but {} has {} values and {} has {}", quote(names[0]),
                   inputs[0].width(), quote(names[1]), inputs[1].width());
}

void check_interact(const Tensors& inputs, const std::vector<std::string>& names,
                    const Surroundings& around) {
  int64_t vectors = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].width() % around.vector_width != 0) {
      throw InputError("cannot cut the {} values of {} into vectors of {}", inputs[i].width(),
                       quote(names[i]), around.vector_width);
    }
    vectors +=
        inputs[i].width() / around.vector_width * std::max<int64_t>(around.flat_lengths[i], 1);
  }
  if (vectors < 2)
    throw InputError("has one vector, and so no pair; give it more inputs, or a `dim`");
}

Tensor blank_ids(const Tensor& feature) { return Tensor::zeros(feature.spec().as(DType::kI32)); }

Tensor blank_rows(int64_t width, Device device) {
  return Tensor::zeros({DType::kF32, device, Extent::varying(1, device), {width}});
}

/// The embeddings whose tables are split, by their layers.
std::map<int, RowSplit> plan_splits(const config::Job& job, const data::Summary& summary,
                                    Sharding sharding) {
  std::map<int, RowSplit> splits;
  if (!sharding.is_outline && job.train().shard() != config::Train::TABLES) return splits;
  uint64_t bytes = 0;
  for (int i = 0; i < job.model().layer_size(); ++i) {
    const config::Layer& layer = job.model().layer(i);
    const int feature = config::feature_of_layer(job, i);
    if (!layer.has_embedding() || feature < 0 || config::has_tied_table(job.model(), i)) continue;
    splits[i].rows = data::id_count(job.data(), summary, feature);
    if (config::table_owner(job.model(), i) == i)
      bytes += splits[i].rows * layer.embedding().dim() * sizeof(float);
  }
  for (auto& [layer, split] : splits) {
    split.shards = RowSplit::shards_for(bytes);
    if (!sharding.is_outline) split = split.of_rank(sharding.rank, sharding.ranks);
  }
  return splits;
}

}  // namespace

/// Adds a config's layers one by one, and passes an empty batch through each.
class Network::Builder {
 public:
  Builder(Network& network, const config::Job& job, const data::Summary& summary,
          const Tensors& features, Sharding sharding)
      : network_(network),
        job_(job),
        summary_(summary),
        layer_names_(config::layer_names(job.model())),
        splits_(plan_splits(job, summary, sharding)),
        values_(features) {
    for (const config::Feature& feature : job.data().feature()) names_.push_back(feature.name());
    for (const Tensor& feature : features) vector_widths_.push_back(feature.width());
  }

  const Tensor& output() const { return values_.back(); }

  void add_stage(int index) {
    const config::Layer& settings = job_.model().layer(index);
    Stage stage{};
    for (const std::string& input : config::layer_inputs(job_, index)) {
      stage.inputs.push_back(index_of_name(input, names_));
      check_inputs(settings, input, values_[stage.inputs.back()].spec());
    }
    Tensors inputs = stage.inputs_among(values_);
    const Surroundings around = surroundings_of(index, stage);
    check_fit(index, stage, around);
    stage.layer = network_.add_child(make_layer(
        layer_names_[index], data::layer_to_build(job_.model(), index, summary_), around));
    nn::Layer& layer = network_.child(stage.layer);
    if (around.split)
      inputs = {blank_ids(inputs[0]), blank_rows(dim_of(index), inputs[0].device())};
    const Tensors outputs = layer(inputs);
    if (outputs.empty()) throw InputError("gives no output");
    values_.push_back(outputs[0]);
    names_.push_back(layer_names_[index]);
    vector_widths_.push_back(settings.has_flatten() ? vector_widths_[stage.inputs[0]]
                                                    : outputs[0].width());
    network_.output_specs_.push_back(outputs[0].spec());

    if (around.split) stage.lookup = add_lookup(layer, *around.split, stage.inputs[0]);
    if (settings.linear().has_tied_to())
      tie_weights(layer, layer_at(index_of_name(settings.linear().tied_to(), layer_names_)));
    const auto* recurrent = dynamic_cast<const nn::Recurrent*>(&layer);
    if (recurrent != nullptr && network_.task_ == config::Task::kNextToken &&
        !config::has_separate_windows(job_)) {
      stage.carries_state = true;
      network_.carrier_names_.push_back(layer.name());
      network_.carried_widths_.push_back(recurrent->state_width());
    }
    network_.stages_.push_back(stage);
  }

 private:
  const nn::Layer& layer_at(size_t index) const {
    return network_.child(network_.stages_[index].layer);
  }

  int64_t dim_of(int embedding) const {
    return job_.model().layer(config::table_owner(job_.model(), embedding)).embedding().dim();
  }

  Surroundings surroundings_of(int index, const Stage& stage) const {
    const auto& layers = job_.model().layer();
    Surroundings around{job_.model()};
    around.sequence_length = sequence_length(values_[stage.inputs[0]].spec(), job_.data(), values_);
    around.vector_width = vector_widths_[stage.inputs[0]];
    for (const size_t input : stage.inputs) {
      const Spec& spec = values_[input].spec();
      around.id_counts.emplace_back();
      if (input < network_.feature_count_ && !is_float(spec.dtype))
        around.id_counts.back() = data::id_count(job_.data(), summary_, static_cast<int>(input));
      const bool is_flattened = layers[index].has_interact() && !spec.levels.empty();
      around.flat_lengths.push_back(
          is_flattened ? sequence_length(spec, job_.data(), values_).value_or(0) : 0);
    }
    if (layers[index].has_dot()) around.vector_width = values_[stage.inputs[0]].width();
    if (layers[index].interact().has_dim()) around.vector_width = layers[index].interact().dim();
    if (const auto& windows = job_.data().next_token(); windows.shuffle())
      around.training_length = windows.window();
    around.output_width = output_width(network_.task_, summary_);
    around.sets_output_width =
        std::none_of(layers.begin() + index + 1, layers.end(), may_set_width);
    if (splits_.contains(index)) around.split = splits_.at(index);
    if (const int owner = config::table_owner(job_.model(), index); owner != index)
      around.shared_table = layer_at(owner).state().front().tensor;
    return around;
  }

  void check_fit(int index, const Stage& stage, const Surroundings& around) const {
    const Tensors inputs = stage.inputs_among(values_);
    const config::Layer& settings = job_.model().layer(index);
    if (!settings.has_concat() && !settings.has_dot() && !settings.has_interact()) {
      if (!settings.has_custom()) nn::only_input(inputs);
      return;
    }
    const std::vector<std::string> names = config::layer_inputs(job_, index);
    std::vector<Extent> rows;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Spec& spec = inputs[i].spec();
      rows.push_back(around.flat_lengths[i] > 0 ? spec.levels.back().sequences() : spec.rows);
    }
    check_same_rows(rows, names);
    if (settings.has_dot()) check_dot(inputs, names);
    if (!settings.has_interact()) return;
    for (const size_t input : stage.inputs) {
      if (settings.interact().has_dim() || vector_widths_[input] == around.vector_width) continue;
      throw InputError(
          "needs vectors of one width, but {} has vectors of {} and {} of {}; make them alike, or "
          "give a `dim` to cut them into",
          quote(names[0]), around.vector_width, quote(names_[input]), vector_widths_[input]);
    }
    check_interact(inputs, names, around);
  }

  Lookup add_lookup(const nn::Layer& embedding, const RowSplit& split, size_t feature) {
    std::vector<ShardedTable>& tables = network_.sharded_tables_;
    const Tensor weight = embedding.state().front().tensor;
    auto table = std::ranges::find(tables, weight.id(),
                                   [](const ShardedTable& known) { return known.weight.id(); });
    if (table == tables.end()) {
      table = tables.insert(table, {embedding.name() + ".weight", weight, split});
      const Spec whole = Spec::dense({split.rows, weight.width()}, weight.device());
      network_.stand_ins_.push_back(Tensor::placeholder(whole).with_memory(weight.memory()));
      network_.stand_ins_.back().set_name(weight.name());
    }
    table->features.push_back(feature);
    return {static_cast<size_t>(table - tables.begin()), table->features.size() - 1};
  }

  Network& network_;
  const config::Job& job_;
  const data::Summary& summary_;
  std::vector<std::string> layer_names_;
  std::map<int, RowSplit> splits_;
  /// These three are of the features, and then of the stages' outputs.
  Tensors values_;
  std::vector<std::string> names_;
  /// Before any flattening.
  std::vector<int64_t> vector_widths_;
};

Network::Network(const config::LoadedJob& config, const data::Summary& summary,
                 const data::Batch& empty_batch, Sharding sharding)
    : LayerOf("model"),
      feature_count_(empty_batch.features.size()),
      task_(config::task_of(config.job)),
      is_weighted_(config::is_weighted(config.job)) {
  const config::Job& job = config.job;
  const auto& layers = job.model().layer();
  seek({.seed = job.seed()});
  Builder builder(*this, job, summary, empty_batch.features, sharding);
  for (int i = 0; i < layers.size(); ++i) {
    try {
      builder.add_stage(i);
      if (i + 1 < layers.size()) continue;
      check_output(builder.output().spec(), empty_batch.labels.spec(), task_,
                   output_width(task_, summary));
    } catch (const Error& error) {
      throw Error(error.code(),
                  config.origins.error(fmt::format("model.layer[{}]", i), error.what()).what());
    }
  }
  const config::Layer& last = *layers.rbegin();
  takes_labels_ = task_ == config::Task::kNextToken &&
                  !config::transformer_layers(job.model()).empty() && last.has_linear() &&
                  last.linear().activation() == config::Linear::NONE;
  if (parameters().empty()) throw config.origins.error("model", "has no weights to train");
}

Tensors Network::Stage::inputs_among(const Tensors& values) const {
  Tensors chosen;
  for (const size_t index : inputs) chosen.push_back(values[index]);
  return chosen;
}

size_t Network::first_fetched(size_t table) const {
  size_t index = feature_count_ + carried_widths_.size();
  for (const ShardedTable& before : std::span(sharded_tables_).first(table))
    index += 1 + before.features.size();
  return index;
}

Tensors Network::with_blank_rows(Tensors inputs) const {
  for (const ShardedTable& table : sharded_tables_) {
    inputs.push_back(blank_rows(table.weight.width(), table.weight.device()));
    for (const size_t feature : table.features) inputs.push_back(blank_ids(inputs[feature]));
  }
  return inputs;
}

Tensors Network::with_fetched_rows(Tensors weights, const Tensors& inputs) const {
  for (Tensor& weight : weights) {
    if (const auto table = sharded_index(weight)) weight = inputs.at(first_fetched(*table));
  }
  return weights;
}

Tensors Network::sharded_weights() const {
  Tensors weights;
  for (const ShardedTable& table : sharded_tables_) weights.push_back(table.weight);
  return weights;
}

std::optional<size_t> Network::sharded_index(const Tensor& weight) const {
  for (size_t i = 0; i < sharded_tables_.size(); ++i) {
    if (sharded_tables_[i].weight.id() == weight.id()) return i;
  }
  return std::nullopt;
}

const ShardedTable* Network::sharded_table_of(std::string_view key) const {
  if (!checkpoint::is_model_key(key)) key.remove_prefix(key.find('.') + 1);
  for (const ShardedTable& table : sharded_tables_) {
    if (key == table.key || key.starts_with(table.key + '.')) return &table;
  }
  return nullptr;
}

std::vector<checkpoint::Buffer> Network::buffers_of(const nn::State& state) const {
  std::vector<checkpoint::Buffer> buffers = nn::buffers_in_place(state);
  for (checkpoint::Buffer& buffer : buffers) {
    if (const ShardedTable* table = sharded_table_of(buffer.key)) {
      buffer.split = table->split;
      buffer.shape[0] = table->split.rows;
    }
  }
  return buffers;
}

int64_t Network::whole_size(const nn::State& weights) const {
  int64_t size = 0;
  for (const auto& [key, tensor, trainable] : weights) {
    const ShardedTable* table = sharded_table_of(key);
    size += table != nullptr ? table->split.rows * tensor.width() : tensor.size();
  }
  return size;
}

Tensors Network::forward(const Tensors& inputs) {
  const bool is_for_saving = current_context().tracing && inputs.size() == first_fetched(0);
  const size_t expected = first_fetched(is_for_saving ? 0 : sharded_tables_.size());
  const bool has_labels = takes_labels_ && inputs.size() == expected + 1;
  if (inputs.size() != expected && !has_labels)
    throw InputError("the model takes {} inputs, not {}", expected, inputs.size());
  auto next_state = inputs.begin() + static_cast<int64_t>(feature_count_);
  Tensors values(inputs.begin(), next_state);
  Tensors outputs(1);
  for (const Stage& stage : stages_) {
    Tensors arguments = stage.inputs_among(values);
    if (stage.lookup && is_for_saving) {
      arguments.push_back(stand_ins_[stage.lookup->table]);
    } else if (stage.lookup) {
      const size_t first = first_fetched(stage.lookup->table);
      arguments = {inputs[first + 1 + stage.lookup->feature], inputs[first]};
    }
    if (has_labels && &stage == &stages_.back())
      return child(stage.layer)({arguments[0], inputs.back()});
    if (stage.carries_state) arguments.push_back(*next_state++);
    const Tensors results = child(stage.layer)(arguments);
    values.push_back(results.at(0));
    if (stage.carries_state) outputs.push_back(results.at(1));
  }
  outputs.front() = values.back();
  return outputs;
}

Tensors Network::losses(const Tensors& inputs_and_targets) {
  if (takes_labels_) return (*this)(inputs_and_targets);
  const auto targets = inputs_and_targets.end() - (is_weighted_ ? 2 : 1);
  Tensors outputs = (*this)({inputs_and_targets.begin(), targets});
  outputs[0] = losses_of(task_, outputs[0], targets[0], is_weighted_ ? targets[1] : Tensor());
  outputs.insert(outputs.begin(), sum_rows(outputs[0]));
  return outputs;
}

}  // namespace lockstep::job
