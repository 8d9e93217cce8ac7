#include "trainer/job/gradient_sum.h"

#include "trainer/graph/add.h"
#include "trainer/graph/context.h"
#include "trainer/job/gradient_exchange.h"
#include "trainer/job/lane_tree.h"
#include "trainer/ops/sparse_rows.h"

namespace lockstep::job {
namespace {

/// Takes pieces apart into one buffer of dense values and lists of sparse rows, and puts the sums
/// of those back into a piece's form.
class PieceParts {
 public:
  /// Returns the piece's dense values, and keeps its sparse rows. With `is_last` they are not
  /// copied.
  Tensor take(const LossAndGradients& piece, bool is_last) {
    Tensors dense = {piece.loss};
    is_sparse_.clear();
    for (size_t table = 0; const Gradient& gradient : piece.gradients) {
      is_sparse_.push_back(!gradient.sparse.empty());
      if (gradient.sparse.empty()) {
        dense.push_back(gradient.dense);
        continue;
      }
      if (tables_.size() == table) tables_.emplace_back();
      tables_[table++].push_back(is_last ? gradient.sparse.front()
                                         : snapshot(gradient.sparse.front()));
    }
    dense_specs_ = specs_of(dense);
    return pack(dense);
  }

  /// For each table, the rows of each piece so far.
  SparseTables& tables() { return tables_; }

  LossAndGradients assemble(const Tensor& dense_sum) const {
    const Tensors dense = views_into(dense_sum, dense_specs_);
    LossAndGradients total{dense.front()};
    auto next_dense = dense.begin() + 1;
    auto next_table = tables_.begin();
    for (const bool is_sparse : is_sparse_) {
      total.gradients.push_back(is_sparse ? Gradient(sum_by_id(*next_table++))
                                          : Gradient(*next_dense++));
    }
    return total;
  }

 private:
  /// A replay reuses the count as well as the memory, so both are copied.
  static SparseRows snapshot(const SparseRows& rows) {
    Spec ids = rows.ids.spec();
    ids.rows = Extent::varying(rows.ids.rows(), ids.device);
    const auto copy = [](const Tensor& from, const Spec& spec) {
      Tensor to = Tensor::uninitialized(spec);
      copy_bytes(spec.device, to.bytes().data(), from.memory().get(), to.bytes().size());
      return to;
    };
    return {copy(rows.ids, ids), copy(rows.values, ids.with_rows_of(rows.values.spec().row_shape))};
  }

  /// Each starts on an aligned address.
  static int64_t padded_size(const Spec& spec) {
    constexpr auto kUnit = static_cast<int64_t>(kMemoryAlignment / sizeof(float));
    return (spec.rows.count() * spec.width() + kUnit - 1) / kUnit * kUnit;
  }

  static Tensors views_into(const Tensor& buffer, const Specs& specs) {
    Tensors views;
    int64_t offset = 0;
    for (const Spec& spec : specs) {
      views.push_back(view_into(buffer, offset, spec));
      offset += padded_size(spec);
    }
    return views;
  }

  static Tensor pack(const Tensors& tensors) {
    int64_t total = 0;
    for (const Tensor& tensor : tensors) total += padded_size(tensor.spec());
    Tensor buffer = Tensor::zeros(Spec::dense({total}, tensors.front().device()));
    const Tensors views = views_into(buffer, specs_of(tensors));
    for (size_t i = 0; i < tensors.size(); ++i) {
      copy_bytes(buffer.device(), views[i].bytes().data(), tensors[i].bytes().data(),
                 views[i].bytes().size());
    }
    return buffer;
  }

  Specs dense_specs_;
  std::vector<bool> is_sparse_;
  SparseTables tables_;
};

}  // namespace

Tensors LossAndGradients::flatten() const {
  Tensors tensors = {loss};
  for (const Gradient& gradient : gradients) {
    if (gradient.sparse.empty()) tensors.push_back(gradient.dense);
    for (const SparseRows& rows : gradient.sparse)
      tensors.insert(tensors.end(), {rows.ids, rows.values});
  }
  return tensors;
}

LossAndGradients LossAndGradients::unflatten(std::span<const Tensor> tensors) {
  LossAndGradients result{tensors[0]};
  for (size_t i = 1; i < tensors.size(); ++i) {
    if (tensors[i].dtype() == DType::kI32) continue;
    const bool is_sparse = tensors[i - 1].dtype() == DType::kI32;
    result.gradients.push_back(is_sparse ? Gradient(SparseRows{tensors[i - 1], tensors[i]})
                                         : tensors[i]);
  }
  return result;
}

LossAndGradients sum_over_batch(const PieceFunction& run_piece, int64_t lanes, Group& group,
                                comm::Communicator* communicator) {
  const int64_t pieces = lanes > 0 ? lanes : group.size();
  if (pieces == 1) return run_piece(0, 1);

  const data::Range mine = data::share_of(pieces, group.rank(), group.size());
  PieceParts parts;
  const auto run_leaf = [&](data::Range subtree, Tensor& sum) {
    if (subtree.size() == 1)
      sum = parts.take(run_piece(subtree.begin, pieces), subtree.end == mine.end);
    return subtree.size() == 1;
  };
  Tensors dense;
  for (const data::Range subtree : subtrees_within(mine, pieces)) {
    dense.push_back(sum_along_tree<Tensor>(subtree, run_leaf, add));
  }
  if (group.size() == 1) return parts.assemble(dense.front());

  const ProfileSpan span("sum over ranks");
  GradientExchange exchange(group, *communicator);
  exchange.gather_rows(parts.tables());
  return parts.assemble(lanes > 0 ? exchange.finish_tree(dense, lanes)
                                  : exchange.allreduce(dense.front()));
}

}  // namespace lockstep::job
