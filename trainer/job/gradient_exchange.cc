#include "trainer/job/gradient_exchange.h"

#include <map>

#include "base/bytes.h"
#include "trainer/graph/add.h"
#include "trainer/job/lane_tree.h"

namespace lockstep::job {

Tensor view_into(const Tensor& buffer, int64_t offset, const Spec& spec) {
  std::byte* start = buffer.memory().get() + offset * size_of(buffer.dtype());
  return Tensor::placeholder(spec).with_memory(Memory(buffer.memory(), start));
}

void GradientExchange::gather_rows(SparseTables& tables) {
  sent_rows_ = tables;
  std::vector<int64_t> my_counts;
  for (const auto& parts : tables) {
    for (const SparseRows& part : parts) my_counts.push_back(part.ids.rows());
  }
  const std::vector<std::string> messages = group_.exchange(bytes_of(my_counts));

  for (size_t table = 0; table < tables.size(); ++table) {
    std::vector<std::pair<int, int64_t>> arrivals;  // The rank and the row count of each part.
    int64_t total = 0;
    for (int peer = 0; peer < group_.size(); ++peer) {
      const size_t parts = messages[peer].size() / sizeof(int64_t) / tables.size();
      for (size_t part = 0; part < parts; ++part) {
        total +=
            arrivals.emplace_back(peer, load<int64_t>(messages[peer], table * parts + part)).second;
      }
    }
    const Spec& values = tables[table].front().values.spec();
    const Spec ids{DType::kI32, values.device, Extent::varying(total, values.device)};
    const SparseRows all{Tensor::uninitialized(ids),
                         Tensor::uninitialized(ids.with_rows_of(values.row_shape))};

    for (const auto member : {&SparseRows::ids, &SparseRows::values}) {
      for (const SparseRows& part : tables[table]) {
        const std::span<std::byte> sent = (part.*member).bytes();
        for (int peer = 0; peer < group_.size(); ++peer) sends_.push_back({peer, sent});
      }
      std::span<std::byte> room = (all.*member).bytes();
      for (const auto& [peer, count] : arrivals) {
        const size_t size = count * (all.*member).spec().row_bytes();
        receives_.push_back({peer, room.first(size)});
        room = room.subspan(size);
      }
    }
    tables[table] = {all};
  }
}

void GradientExchange::run_transfers() {
  communicator_.transfer(sends_, receives_);
  communicator_.wait();
  sends_.clear();
  receives_.clear();
}

Tensor GradientExchange::allreduce(const Tensor& buffer) {
  communicator_.allreduce_sum({buffer.data<float>(), static_cast<size_t>(buffer.size())});
  run_transfers();
  return buffer;
}

Tensor GradientExchange::finish_tree(const Tensors& subtree_sums, int64_t lanes) {
  Tensor total = Tensor::uninitialized(subtree_sums.front().spec());
  const auto slice_of = [&](const Tensor& buffer, int rank) {
    const data::Range slice = data::share_of(buffer.size(), rank, group_.size());
    return view_into(buffer, slice.begin, Spec::dense({slice.size()}, buffer.device()));
  };

  std::map<std::pair<int64_t, int64_t>, Tensor> slices;  // This rank's, by subtree.
  for (int peer = 0; peer < group_.size(); ++peer) {
    for (const Tensor& sum : subtree_sums) sends_.push_back({peer, slice_of(sum, peer).bytes()});
    for (const data::Range subtree :
         subtrees_within(data::share_of(lanes, peer, group_.size()), lanes)) {
      const Tensor slice = Tensor::uninitialized(slice_of(total, group_.rank()).spec());
      slices[{subtree.begin, subtree.end}] = slice;
      receives_.push_back({peer, slice.bytes()});
    }
  }
  run_transfers();

  const auto received = [&](data::Range subtree, Tensor& sum) {
    const auto found = slices.find({subtree.begin, subtree.end});
    if (found != slices.end()) sum = found->second;
    return found != slices.end();
  };
  const auto finished = sum_along_tree<Tensor>({0, lanes}, received, add);
  for (int peer = 0; peer < group_.size(); ++peer) {
    sends_.push_back({peer, finished.bytes()});
    receives_.push_back({peer, slice_of(total, peer).bytes()});
  }
  run_transfers();
  return total;
}

}  // namespace lockstep::job
