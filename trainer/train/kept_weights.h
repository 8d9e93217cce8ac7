#pragma once

#include <string_view>
#include <vector>

#include "checkpoint/reader.h"
#include "trainer/train/row_history.h"

namespace lockstep::job {

/// A model's persistable tensors, as the host can read them.
using Weights = std::vector<checkpoint::Buffer>;

/// Weights of an earlier step, kept on the host while training goes on. A table on the CPU is kept
/// as a RowHistory, and all else as a copy.
class KeptWeights {
 public:
  /// Those among `frozen` never change, and so are not copied.
  void keep(const Weights& weights, RowHistories& histories, const Tensors& frozen = {});
  /// Those that are stored under the keys of `like`, with `prefix` before each.
  void restore(const checkpoint::Reader& stored, std::string_view prefix, const Weights& like,
               RowHistories& histories);

  /// With `prefix` before each key. Those without a `read` last until the next change.
  Weights weights(std::string_view prefix = "") const;

 private:
  /// `go_through` visits its values, unless they are those of the live tensor.
  void add(checkpoint::Buffer weight, bool is_live, RowHistories& histories,
           const std::function<void(const checkpoint::RowVisitor&)>& go_through);

  Weights weights_;
  std::vector<Memory> copies_;
};

}  // namespace lockstep::job
