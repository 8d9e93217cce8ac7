#pragma once

#include <functional>
#include <optional>
#include <vector>
#include "trainer/data/sampler.h"
#include "trainer/tensor/tensor.h"
#include "trainer/train/sparse_exchange.h"

namespace lockstep::job {

/// Dense gradients that travel between the ranks together.
struct Bucket {
  /// The index of each one's parameter, or kLoss for the loss.
  std::vector<int64_t> parameters;
  Tensors values;

  static constexpr int64_t kLoss = -1;
};

/// Cuts a gradient program where buckets end, and hands each bucket out while backward goes on.
///
/// A cut is an op that no pass moves and no CUDA graph captures, so it happens at the same point
/// in eager mode and in every replay.
class HandOver {
 public:
  /// A bucket ends once it has this many.
  static constexpr size_t kBucketBytes = size_t{4} << 20;

  explicit HandOver(Device device);
  HandOver(const HandOver&) = delete;
  HandOver& operator=(const HandOver&) = delete;

  /// These two are part of the program: call them as each dense gradient is ready, and at its end.
  void add(int64_t parameter, const Tensor& gradient);
  void finish(const Tensor& loss);

  /// Runs the program. `receiver` gets each bucket, whose values last until the program's next run.
  /// When it is run otherwise, buckets go nowhere.
  Tensors run(const std::function<Tensors()>& program, std::function<void(const Bucket&)> receiver);

 private:
  struct Cut;

  void end_bucket();

  /// What the cuts declare that they overwrite.
  Tensor order_;
  /// While the program is written, and while it runs.
  Bucket planned_;
  Bucket arrived_;
  std::function<void(const Bucket&)> receiver_;
};

/// What one piece of a batch, or all of them together, found for a step.
struct LossAndGradients {
  Tensor loss;
  /// Consolidated, one for each parameter.
  Gradients gradients;

  /// As a program's inputs or outputs: the loss, and then each gradient's values, which for a
  /// sparse one follow its ids.
  Tensors flatten() const;
  static LossAndGradients unflatten(std::span<const Tensor> tensors);
};

/// Gives every rank the same sum over all pieces of one step's batch. A rank runs `my_pieces` in
/// order, passing each one's buckets to `add_bucket` and then its result to `end_piece`. In its
/// last piece, a bucket leaves for the other ranks at once. Collective.
///
/// With `lanes` at 0 there is one piece for each rank, and buckets go through allreduce. Otherwise
/// there is one for each lane, and the bits do not depend on the number of ranks, which must not
/// be above `lanes`.
///
/// Sparse gradients stay sparse: every rank gets the rows of all pieces, and adds them in order.
class GradientSum {
 public:
  /// The communicator is null in a world of one.
  GradientSum(int64_t lanes, Group& group, comm::Communicator* communicator);

  int64_t piece_count() const { return pieces_; }
  Range my_pieces() const { return mine_; }

  void add_bucket(const Bucket& bucket);
  /// The last piece's tensors must last until `total`.
  void end_piece(const LossAndGradients& piece);
  LossAndGradients total();

 private:
  struct BucketSum {
    std::vector<int64_t> parameters;
    Specs specs;
    /// The sums of the largest subtrees of the pieces so far; in the end, the one sum of all.
    Tensors sums;
  };

  bool is_last_piece() const { return piece_ + 1 == mine_.end; }

  int64_t pieces_;
  Range mine_;
  std::optional<GradientExchange> exchange_;
  int64_t piece_;
  size_t next_bucket_ = 0;
  std::vector<BucketSum> buckets_;
  /// For each parameter with a sparse gradient, the rows of each piece so far.
  SparseTables tables_;
  LossAndGradients last_piece_;
};

}  // namespace lockstep::job
