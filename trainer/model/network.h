#pragma once

#include <memory>
#include <optional>
#include <vector>
#include "config/job.pb.h"
#include "config/load.h"
#include "config/task.h"
#include "trainer/data/batch.h"
#include "trainer/data/summary.h"
#include "trainer/nn/layer.h"

namespace lockstep::job {

/// The table of one or more embeddings, of which this rank holds some rows.
struct ShardedTable {
  std::string key;
  /// The local rows.
  Tensor weight;
  RowSplit split;
  /// What each of those embeddings looks up.
  std::vector<size_t> features;
};

/// Which rows of its sharded tables a Network holds.
struct Sharding {
  int rank = 0;
  int ranks = 1;
  /// None, of every table that could be sharded, whatever the config says. Such a model shows what
  /// a job needs before anything large is allocated.
  bool is_outline = false;
};

/// The layers of a config, wired by name. It takes one tensor for each feature, and gives the last
/// layer's output. In a language model, each recurrent layer's state is a further input and output.
///
/// Each sharded table adds inputs after those: the rows that have been *fetched* for the batch, and
/// the ids of each of its features, as numbers of these rows. A trace may leave all that out, and
/// then gets the graph of the unsharded model, which can be saved but not run.
class Network final : public nn::LayerOf<Network> {
 public:
  /// Builds every layer by passing `empty_batch` through it. A layer that does not fit its inputs,
  /// or the loss, is an InputError that points into the config.
  Network(const config::LoadedJob& config, const data::Summary& summary,
          const data::Batch& empty_batch, Sharding sharding = {});

  Tensors forward(const Tensors& inputs) override;

  /// (inputs..., a batch's targets...) -> (the sum of the losses, each label's loss, carried
  /// states...)
  Tensors losses(const Tensors& inputs_and_targets);

  /// What each layer gave for the empty batch.
  const Specs& output_specs() const { return output_specs_; }

  /// Of the layers whose state is carried, in order.
  const std::vector<std::string>& carrier_names() const { return carrier_names_; }
  const std::vector<int64_t>& carried_widths() const { return carried_widths_; }

  const std::vector<ShardedTable>& sharded_tables() const { return sharded_tables_; }
  Tensors sharded_weights() const;
  std::optional<size_t> sharded_index(const Tensor& weight) const;
  /// The table whose rows a tensor with this key has, as its moments and its average do too. Null
  /// for a tensor that every rank holds whole.
  const ShardedTable* sharded_table_of(std::string_view key) const;
  /// Like `nn::buffers_in_place`, with those marked as split.
  std::vector<checkpoint::Buffer> buffers_of(const nn::State& state) const;
  /// How many numbers these weights have, on all ranks together.
  int64_t whole_size(const nn::State& weights) const;

  /// Features and states, followed by fetched rows of zeros.
  Tensors with_blank_rows(Tensors inputs) const;
  /// What to differentiate by: `weights`, with each sharded table replaced by its rows in `inputs`.
  Tensors with_fetched_rows(Tensors weights, const Tensors& inputs) const;

 private:
  class Builder;

  /// Indices into the sharded tables, and into that one's features.
  struct Lookup {
    size_t table = 0;
    size_t feature = 0;
  };

  struct Stage {
    ChildSlot layer;
    /// Indices into the features, followed by the outputs of the stages before.
    std::vector<size_t> inputs;
    bool carries_state = false;
    std::optional<Lookup> lookup;

    Tensors inputs_among(const Tensors& values) const;
  };

  /// Where a sharded table's inputs begin.
  size_t first_fetched(size_t table) const;

  size_t feature_count_;
  config::Task task_;
  bool is_weighted_;
  /// If so, `forward` may be given the labels too. The last layer then gives the losses, without
  /// ever holding all logits. Such a model carries no state.
  bool takes_labels_ = false;
  std::vector<Stage> stages_;
  Specs output_specs_;
  std::vector<std::string> carrier_names_;
  std::vector<int64_t> carried_widths_;
  std::vector<ShardedTable> sharded_tables_;
  /// For each, a tensor with its name and the whole table's shape, which must never be read.
  Tensors stand_ins_;
};

}  // namespace lockstep::job
