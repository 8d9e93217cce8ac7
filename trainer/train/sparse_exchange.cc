#include "trainer/train/sparse_exchange.h"
#include <bit>
#include "base/bytes.h"
#include "trainer/graph/basic_ops.h"

namespace lockstep::job {
namespace {

void collect_subtrees(Range subtree, Range held, std::vector<Range>& found) {
  if (subtree.end <= held.begin || held.end <= subtree.begin) return;
  if (held.begin <= subtree.begin && subtree.end <= held.end) {
    found.push_back(subtree);
    return;
  }
  collect_subtrees({subtree.begin, split_point(subtree)}, held, found);
  collect_subtrees({split_point(subtree), subtree.end}, held, found);
}

}  // namespace

int64_t split_point(Range subtree) {
  return subtree.begin +
         static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(subtree.size() - 1)));
}

std::vector<Range> subtrees_within(Range held, int64_t lanes) {
  std::vector<Range> found;
  collect_subtrees({0, lanes}, held, found);
  return found;
}

Tensor view_into(const Tensor& buffer, int64_t offset, const Spec& spec) {
  std::byte* start = buffer.memory().get() + offset * size_of(buffer.dtype());
  return Tensor::placeholder(spec).with_memory(Memory(buffer.memory(), start));
}

void GradientExchange::start_gathering(SparseTables& tables) {
  if (tables.empty()) return;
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
        for (int peer = 0; peer < group_.size(); ++peer) send(peer, part.*member);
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
  start_transfers();
}

Tensor GradientExchange::start_sum(const Tensors& parts) {
  if (lanes_ == 0) {
    const Tensor& buffer = parts.front();
    communicator_.allreduce_sum({buffer.data<float>(), static_cast<size_t>(buffer.size())});
    return buffer;
  }
  Tree& tree = trees_.emplace_back(Tree{Tensor::uninitialized(parts.front().spec())});
  const Spec mine = slice_of(tree.total, group_.rank()).spec();
  for (int peer = 0; peer < group_.size(); ++peer) {
    for (const Tensor& part : parts) send(peer, slice_of(part, peer));
    for (const Range subtree : subtrees_within(share_of(lanes_, peer, group_.size()), lanes_)) {
      const Tensor& slice = tree.slices[{subtree.begin, subtree.end}] = Tensor::uninitialized(mine);
      receives_.push_back({peer, slice.bytes()});
    }
  }
  start_transfers();
  return tree.total;
}

void GradientExchange::finish() {
  communicator_.wait();
  if (trees_.empty()) return;
  for (const Tree& tree : trees_) {
    const auto received = [&](Range subtree, Tensor& sum) {
      const auto found = tree.slices.find({subtree.begin, subtree.end});
      if (found != tree.slices.end()) sum = found->second;
      return found != tree.slices.end();
    };
    const auto finished = sum_along_tree<Tensor>({0, lanes_}, received, add);
    for (int peer = 0; peer < group_.size(); ++peer) {
      send(peer, finished);
      receives_.push_back({peer, slice_of(tree.total, peer).bytes()});
    }
  }
  start_transfers();
  communicator_.wait();
}

Tensor GradientExchange::slice_of(const Tensor& buffer, int rank) const {
  const Range slice = share_of(buffer.size(), rank, group_.size());
  return view_into(buffer, slice.begin, Spec::dense({slice.size()}, buffer.device()));
}

void GradientExchange::send(int peer, const Tensor& tensor) {
  in_flight_.push_back(tensor);
  sends_.push_back({peer, tensor.bytes()});
}

void GradientExchange::start_transfers() {
  communicator_.transfer(sends_, receives_);
  sends_.clear();
  receives_.clear();
}

}  // namespace lockstep::job
