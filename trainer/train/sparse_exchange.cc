#include "trainer/train/sparse_exchange.h"

#include "base/bytes.h"
#include "base/text.h"
#include "trainer/kernels/buffers.h"

namespace lockstep::job {
namespace {

/// Rows `first` to `first + count` - 1.
std::span<std::byte> rows_in(const Tensor& tensor, int64_t first, int64_t count) {
  const size_t row_bytes = tensor.spec().row_bytes();
  return {tensor.address() + first * row_bytes, count * row_bytes};
}

void copy_rows(const Tensor& to, int64_t first, const Tensor& from, int64_t count) {
  const std::span<std::byte> place = rows_in(to, first, count);
  copy_bytes(to.device(), place.data(), from.address(), place.size());
}

/// Replaces `tensor` by one with these rows, and copies the first `kept` over.
void move_to(const Extent& rows, Tensor& tensor, const Tensor& like, int64_t kept) {
  const Tensor larger =
      Tensor::uninitialized({like.dtype(), like.device(), rows, like.spec().row_shape});
  if (kept > 0) copy_rows(larger, 0, tensor, kept);
  tensor = larger;
}

/// The update has no use for offsets, and a static graph would copy them.
Tensor without_offsets(const Tensor& tensor) {
  Spec spec = tensor.spec();
  spec.levels.clear();
  return Tensor::placeholder(std::move(spec)).with_memory(tensor.memory());
}

}  // namespace

void SparseExchange::RowList::grow_to(Counts counts, const SparseRows& like) {
  const auto is_short = [](const Tensor& tensor, int64_t count) {
    return !tensor.defined() || tensor.spec().rows.capacity() < count;
  };
  if (is_short(rows_.ids, counts.ids)) {
    const Extent rows = Extent::varying(counts.ids, like.ids.device());
    move_to(rows, rows_.ids, like.ids, counts_.ids);
    move_to(rows, rows_.sources, like.ids, counts_.ids);
  }
  if (is_short(rows_.values, counts.values)) {
    move_to(Extent::varying(counts.values, like.ids.device()), rows_.values, like.values,
            counts_.values);
  }
  rows_.ids.spec().rows.set_count(counts.ids);
  rows_.values.spec().rows.set_count(counts.values);
  counts_ = counts;
}

void SparseExchange::RowList::put(const SparseRows& part, Counts after) const {
  const Counts counts = counts_of(part);
  copy_rows(rows_.ids, after.ids, part.ids, counts.ids);
  copy_rows(rows_.values, after.values, part.values, counts.values);
  int32_t* to = rows_.sources.data<int32_t>() + after.ids;
  const auto shift = static_cast<int32_t>(after.values);
  if (part.ids.device() == Device::kCpu) {
    cpu::add_to_each(to, part.sources.data<int32_t>(), counts.ids, shift);
  } else if constexpr (kBuiltWithCuda) {
    gpu::add_to_each(to, part.sources.data<int32_t>(), counts.ids, shift);
  }
}

SparseExchange::SparseExchange(size_t tables, int64_t lanes, Device device,
                               comm::Communicator* communicator)
    : lanes_(lanes),
      has_one_lane_(communicator == nullptr
                        ? lanes == 1
                        : share_of(lanes, communicator->rank(), communicator->size()).size() == 1),
      communicator_(communicator),
      mine_(tables),
      my_lists_(tables),
      all_(tables),
      lane_starts_(tables) {
  if (lanes == 1) return;
  for (Tensor& starts : lane_starts_) {
    starts = Tensor::zeros(Spec::dense({lanes + 1}, device, DType::kI32));
    starts.set_name("lane_starts");
  }
}

void SparseExchange::begin_step() {
  my_counts_.clear();
  for (size_t table = 0; table < mine_.size(); ++table) {
    mine_[table] = {};
    my_lists_[table].clear();
    all_[table].clear();
  }
}

void SparseExchange::add_lane(const std::vector<SparseRows>& tables) {
  for (size_t table = 0; table < mine_.size(); ++table) {
    const SparseRows& rows = tables.at(table);
    if (lanes_ > 1) my_counts_.push_back(counts_of(rows));
    if (has_one_lane_) {
      mine_[table] = {without_offsets(rows.ids), without_offsets(rows.values),
                      without_offsets(rows.sources)};
      continue;
    }
    RowList& list = my_lists_[table];
    const Counts before = list.counts();
    list.grow_to(before + counts_of(rows), rows);
    list.put(rows, before);
    mine_[table] = list.rows();
  }
}

std::vector<SparseRows> SparseExchange::gather(Group& group) {
  if (lanes_ == 1 || mine_.empty()) return mine_;
  const std::vector<Counts> counts =
      load_all<Counts>(join(group.exchange(bytes_of(my_counts_)), ""));

  std::vector<SparseRows> gathered;
  std::vector<comm::Parts> parts(group.size());
  for (size_t table = 0; table < mine_.size(); ++table) {
    std::vector<Counts> before(1);
    std::vector<int32_t> starts = {0};
    for (int owner = 0; owner < group.size(); ++owner) {
      const Range owned = share_of(lanes_, owner, group.size());
      Counts end = before.back();
      for (int64_t lane = owned.begin; lane < owned.end; ++lane) {
        end = end + counts.at(lane * mine_.size() + table);
        starts.push_back(static_cast<int32_t>(end.values));
      }
      before.push_back(end);
    }
    lane_starts_[table].upload(starts);
    if (communicator_ == nullptr) continue;

    RowList& list = all_[table];
    list.grow_to(before.back(), mine_[table]);
    list.put(mine_[table], before[group.rank()]);
    const SparseRows& all = gathered.emplace_back(list.rows());

    for (int owner = 0; owner < group.size(); ++owner) {
      const Counts first = before[owner];
      const Counts end = before[owner + 1];
      parts[owner].push_back(rows_in(all.ids, first.ids, end.ids - first.ids));
      parts[owner].push_back(rows_in(all.sources, first.ids, end.ids - first.ids));
      parts[owner].push_back(rows_in(all.values, first.values, end.values - first.values));
    }
  }
  if (communicator_ == nullptr) return mine_;
  communicator_->all_gather([&](int owner) { return parts[owner]; });
  return gathered;
}

}  // namespace lockstep::job
