#pragma once

#include <span>
#include <vector>

#include "base/group.h"
#include "trainer/data/batch.h"

namespace lockstep::job {

/// What a language model's recurrent layers carry from one window to the next: for each layer, a
/// matrix with a row for each run of the stream. It starts as zeros.
///
/// A model takes its states as inputs and gives the new ones as outputs, so it holds none itself,
/// and any rank can go on with any run.
class CarriedState {
 public:
  CarriedState(int64_t runs, const std::vector<int64_t>& widths, Device device);

  /// A model's inputs for a batch whose first run is `first`: the features, and then the states.
  Tensors inputs_for(const data::Batch& batch, int64_t first) const;
  /// Keeps the model's new states for those runs. They take effect with `advance`, so until then a
  /// window can be run again.
  void keep(std::span<const Tensor> states, int64_t first) const;
  void advance() { current_.swap(next_); }
  void reset() const;

  /// A rank knows only the runs that it works on. This gives every rank all of them. Collective:
  /// the ranks' ranges must follow each other.
  void share(Group& group, Range mine) const;
  const Tensors& tensors() const { return current_; }

 private:
  Tensors current_;
  Tensors next_;
};

}  // namespace lockstep::job
