#include "trainer/job/gradient_sum.h"

#include "base/bytes.h"
#include "trainer/ops/sparse_rows.h"

namespace lockstep::job {
namespace {

/// Moves the tensors into one buffer, which it returns, and leaves each as a view of its part.
Tensor pack(const std::vector<Tensor*>& tensors) {
  const auto padded_size = [](const Tensor& tensor) {
    constexpr auto kUnit = static_cast<int64_t>(kMemoryAlignment / sizeof(float));
    return (tensor.size() + kUnit - 1) / kUnit * kUnit;
  };
  int64_t total = 0;
  for (const Tensor* tensor : tensors) total += padded_size(*tensor);
  Tensor buffer = Tensor::zeros(Spec::dense({total}, tensors.front()->device()));
  std::byte* part = buffer.bytes().data();
  for (Tensor* tensor : tensors) {
    copy_bytes(buffer.device(), part, tensor->bytes().data(), tensor->bytes().size());
    *tensor = Tensor::placeholder(tensor->spec()).with_memory(Memory(buffer.memory(), part));
    part += padded_size(*tensor) * sizeof(float);
  }
  return buffer;
}

struct Transfers {
  std::vector<comm::Transfer> sends;
  std::vector<comm::Transfer> receives;
};

/// Makes room for every rank's rows, of which there are `counts`, and adds the transfers to fill
/// it.
SparseRows plan_gathering(const SparseRows& mine, const std::vector<int64_t>& counts,
                          Transfers& transfers) {
  int64_t total = 0;
  for (const int64_t count : counts) total += count;
  const Spec ids{DType::kI32, mine.ids.device(), Extent::varying(total, mine.ids.device())};
  SparseRows all{Tensor::uninitialized(ids),
                 Tensor::uninitialized(ids.with_rows_of(mine.values.spec().row_shape))};

  for (const auto& [from, to] :
       {std::pair{mine.ids, all.ids}, std::pair{mine.values, all.values}}) {
    const std::span<std::byte> sent = from.bytes();
    std::span<std::byte> room = to.bytes();
    for (int peer = 0; peer < std::ssize(counts); ++peer) {
      const size_t size = counts[peer] * to.spec().row_bytes();
      transfers.sends.push_back({peer, sent});
      transfers.receives.push_back({peer, room.first(size)});
      room = room.subspan(size);
    }
  }
  return all;
}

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

LossAndGradients sum_over_ranks(const LossAndGradients& local, Group& group,
                                comm::Communicator& communicator) {
  LossAndGradients total = local;
  std::vector<Tensor*> dense = {&total.loss};
  std::vector<SparseRows*> sparse;
  std::vector<int64_t> my_counts;
  for (Gradient& gradient : total.gradients) {
    if (gradient.sparse.empty()) {
      dense.push_back(&gradient.dense);
    } else {
      sparse.push_back(&gradient.sparse.front());
      my_counts.push_back(sparse.back()->ids.rows());
    }
  }
  const Tensor packed = pack(dense);
  const std::vector<std::string> all_counts = group.exchange(bytes_of(my_counts));

  Transfers transfers;
  for (size_t table = 0; table < sparse.size(); ++table) {
    std::vector<int64_t> counts;
    for (const std::string& message : all_counts) counts.push_back(load<int64_t>(message, table));
    *sparse[table] = plan_gathering(*sparse[table], counts, transfers);
  }

  // Nothing else may come between these. A count, a copy or an allocation can wait for the GPU,
  // which would wait for a lost peer with no deadline.
  communicator.allreduce_sum({packed.data<float>(), static_cast<size_t>(packed.size())});
  communicator.transfer(transfers.sends, transfers.receives);
  communicator.wait();
  for (SparseRows* rows : sparse) *rows = sum_by_id({*rows});
  return total;
}

}  // namespace lockstep::job
