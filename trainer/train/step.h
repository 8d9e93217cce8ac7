#pragma once

#include <memory>
#include <vector>

#include "base/group.h"
#include "trainer/data/dataset.h"
#include "trainer/model/carried_state.h"
#include "trainer/model/compile_mode.h"
#include "trainer/model/network.h"
#include "trainer/optim/optimizer.h"
#include "trainer/optim/schedule.h"
#include "trainer/optim/weight_average.h"
#include "trainer/report/run_record.h"
#include "trainer/train/gradient_buffer.h"
#include "trainer/train/hardware.h"
#include "trainer/train/row_exchange.h"
#include "trainer/train/sparse_exchange.h"

namespace lockstep::job {

/// A model, its optimizer and its place in the data: all that a step changes. Every rank holds the
/// same one, but for its own rows of sharded tables, and works on its share of each batch.
class TrainStep {
 public:
  /// The arguments must outlive it.
  TrainStep(const config::LoadedJob& config, const data::Summary& summary,
            const data::Dataset& training_rows, const Hardware& hardware,
            const CompileMode& compile_mode);
  TrainStep(const TrainStep&) = delete;
  TrainStep& operator=(const TrainStep&) = delete;

  /// Before step 1, once the model has been given other weights than it was built with. If the job
  /// averages, that begins from those.
  void begin_average();

  /// Trains on the next batch. Collective. If the loss or a gradient is not finite, all ranks
  /// throw, naming the step and the rows, and nothing has changed. Nor has it after a LinkError,
  /// unless tables are sharded, since the update comes after the last collective. A rescue depends
  /// on that.
  ///
  /// `before_update` is told the ids of the rows that are about to change in each table.
  StepOutcome step(
      Group& group,
      const std::function<void(const Tensor& table, const Tensor& ids)>& before_update = nullptr);

  int64_t steps_done() const { return steps_done_; }
  int64_t total_steps() const;
  /// Whether the metrics files get a line for this step.
  bool is_logged(int64_t step) const;
  data::Position position() const { return position_; }
  void move_to(int64_t steps_done, data::Position position);
  const optim::Bridge& bridge() const { return bridge_; }
  void set_bridge(const optim::Bridge& bridge) { bridge_ = bridge; }

  Network& model() { return model_; }
  const Network& model() const { return model_; }
  bool is_sharded() const { return !model_.sharded_tables().empty(); }
  /// Its trained weights that are updated row by row.
  const Tensors& tables() const { return parameters_.tables(); }
  const nn::State& frozen_weights() const { return frozen_; }
  /// A new model that holds the averaged weights, but for those of sharded tables. Null if the job
  /// does not average.
  std::shared_ptr<nn::Layer> averaged_model() const;
  /// For each sharded table: its rows as they are now, or with `averaged`, their averages.
  std::vector<RowSource> row_sources(bool averaged = false) const;
  /// The tensors of the model, the optimizer and the average. Only a step may change them, once
  /// one has been taken.
  nn::State state() const;
  /// What the model takes, for a batch of no rows.
  Tensors empty_inputs() const;

  const std::vector<int64_t>& carried_widths() const { return model_.carried_widths(); }
  /// Keyed carried.<layer>, with a row for each run of the stream.
  nn::State carried_state() const;

  /// The key of a saved tensor that a custom op overwrites before the update, or else empty. A lane
  /// of such a model cannot be run to no effect, and a step that is cut short leaves a mix.
  const std::string& state_changed_by_lanes() const { return state_changed_by_lanes_; }
  int64_t lanes() const { return gradients_.lanes(); }
  struct Rehearsal {
    /// Of the lane's losses, states and gradients.
    uint64_t hash = 0;
    /// Without any wait for other ranks.
    double seconds = 0;
  };
  /// Runs any lane of the next step on this rank, to no effect. Collective if tables are sharded.
  Rehearsal rehearse(Group& group, int64_t lane);

  /// For tests that stand in for faulty hardware. If set, it is called after every run of a lane.
  static inline std::function<void(TrainStep&, const Tensor& dense_gradients)> fault_seam;

 private:
  /// With sharded tables: the batches of some lanes, whose rows have been asked for.
  struct Order {
    data::Position position;
    Range lanes;
    std::vector<data::Batch> batches;
    RowExchange rows;
  };

  /// Finds which gradients are sparse, and in what order backward finishes the others, from a pass
  /// over no rows. Moves the model's dense weights to their flat buffer.
  optim::ParameterList list_parameters();

  /// (model's inputs..., labels) -> (loss, labels' losses, states...)
  Tensors forward(const Tensors& inputs);
  /// The two programs of a step. The sums over lanes and ranks come between them, and are no ops.
  /// A table's rows are its ids, values and sources. A sharded table's are the summed values alone
  /// from the first program, and ids and values into the second.
  ///
  /// (model's inputs..., labels) -> (labels' losses, states..., each table's rows...), and the loss
  /// and the dense gradients in the buffer
  Tensors compute_gradients(const Tensors& inputs);
  /// (each table's rows...) -> nothing, and the clip factor and the norm in the buffer
  Tensors apply_gradients(const Tensors& inputs) const;

  Range rows_of(int64_t lane, data::Position position) const;
  data::Batch take_batch(Range rows);
  /// While a GPU works on this step, the host has time to build and send the next one's first lane.
  void build_batch_ahead();
  /// Collective. No rank may order more than `most_lanes`.
  std::unique_ptr<Order> order_rows(Group& group, data::Position position, Range lanes,
                                    int64_t most_lanes) const;
  std::unique_ptr<Order> order_step(Group& group, data::Position position) const;
  /// Returns the outputs of the gradient program.
  Tensors run_lane(int64_t lane);
  /// Takes the tables' part of those outputs.
  void keep_table_gradients(int64_t lane, std::span<const Tensor> outputs);
  /// Starts their way to the ranks that apply them, and returns what those will have, by table.
  std::vector<SparseRows> send_table_gradients(Group& group);
  /// Every rank gets the new states of all runs, so that any can save the step alone.
  void share_carried_state() const;
  /// Brings up to date what the programs read and do not write themselves.
  void prepare_step();
  [[noreturn]] void report_divergence(Group& group);

  const config::Job& job_;
  const data::Dataset& rows_;
  /// What turns a loss of the outputs into one of the labels.
  double loss_factor_;
  const Hardware& hardware_;
  std::unique_ptr<data::Feed> feed_;
  Network model_;
  nn::State frozen_;
  WorkCounter work_;
  CarriedState carried_;
  /// What each label's loss is multiplied by, and a scalar that holds that.
  float label_weight_ = 0;
  Tensor label_weight_tensor_;
  std::string state_changed_by_lanes_;
  optim::ParameterList parameters_;
  optim::Optimizer optimizer_;
  std::optional<optim::WeightAverage> average_;
  GradientBuffer gradients_;
  SparseExchange table_rows_;
  compile::Function compute_gradients_;
  compile::Function apply_gradients_;
  int64_t steps_done_ = 0;
  /// Those of them that this object has taken.
  uint64_t steps_taken_ = 0;
  data::Position position_;
  optim::Bridge bridge_;

  struct BuiltBatch {
    data::Position position;
    Range rows;
    data::Batch batch;
  };
  std::optional<BuiltBatch> built_ahead_;
  /// Those of the lanes that are running, and of the next step.
  std::unique_ptr<Order> order_;
  std::unique_ptr<Order> next_order_;
};

}  // namespace lockstep::job
