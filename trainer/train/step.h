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

namespace lockstep::job {

/// A model, its optimizer and its place in the data: all that a step changes. Every rank holds the
/// same one, and works on its share of each batch.
class TrainStep {
 public:
  /// The arguments must outlive it.
  TrainStep(const config::LoadedJob& config, const data::Summary& summary,
            const data::Dataset& training_rows, const Hardware& hardware,
            const CompileMode& compile_mode);
  TrainStep(const TrainStep&) = delete;
  TrainStep& operator=(const TrainStep&) = delete;

  /// Trains on the next batch. Collective. If the loss or a gradient is not finite, all ranks
  /// throw, naming the step and the rows, and nothing has changed.
  StepOutcome step(Group& group);

  int64_t steps_done() const { return steps_done_; }
  int64_t total_steps() const;
  data::Position position() const { return position_; }
  void move_to(int64_t steps_done, data::Position position);
  const optim::Bridge& bridge() const { return bridge_; }
  void set_bridge(const optim::Bridge& bridge) { bridge_ = bridge; }

  nn::Layer& model() { return model_; }
  /// A new model that holds the averaged weights. Null if the job does not average.
  std::shared_ptr<nn::Layer> averaged_model() const;
  /// The tensors of the model, the optimizer and the average.
  nn::State state() const;
  /// What the model takes, for a batch of no rows.
  Tensors empty_inputs() const;

  const std::vector<int64_t>& carried_widths() const { return model_.carried_widths(); }
  /// Keyed carried.<layer>, with a row for each run of the stream. Until `share_carried_state`,
  /// which is collective, only the rows that this rank works on are up to date.
  nn::State carried_state() const;
  void share_carried_state(Group& group) const;

 private:
  /// The two programs of a step. The sum over ranks comes between them, and is no op.
  /// (model's inputs..., labels, weight of a label) -> (labels' losses, states..., loss,
  /// gradients...)
  Tensors compute_gradients(const Tensors& inputs);
  /// (loss, gradients...) -> (clip factor)
  Tensors apply_gradients(const Tensors& inputs) const;

  int64_t piece_count(const Group& group) const;
  Range rows_of(int64_t piece, int64_t pieces) const;
  data::Batch take_batch(Range rows);
  /// While a GPU works on this step, the host has time to build and send the next one's first
  /// piece.
  void build_batch_ahead(int64_t piece, int64_t pieces);
  /// Returns each label's loss too. With a `sum`, passes the buckets to it on the way.
  std::pair<LossAndGradients, Tensor> run_piece(int64_t piece, int64_t pieces,
                                                GradientSum* sum = nullptr);
  [[noreturn]] void report_divergence(Group& group);

  const config::Job& job_;
  const data::Dataset& rows_;
  /// What turns a loss of the outputs into one of the labels.
  double loss_factor_;
  const Hardware& hardware_;
  std::unique_ptr<data::Feed> feed_;
  Network model_;
  CarriedState carried_;
  Tensors parameters_;
  optim::Optimizer optimizer_;
  std::optional<optim::WeightAverage> average_;
  /// Unless the batch is one piece.
  std::optional<HandOver> hand_over_;
  compile::Function compute_gradients_;
  compile::Function apply_gradients_;
  int64_t steps_done_ = 0;
  data::Position position_;
  optim::Bridge bridge_;

  struct BuiltBatch {
    data::Position position;
    Range rows;
    data::Batch batch;
  };
  std::optional<BuiltBatch> built_ahead_;
};

}  // namespace lockstep::job
