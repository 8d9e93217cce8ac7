#include "trainer/train/row_exchange.h"

#include <algorithm>
#include <numeric>

#include "base/bytes.h"
#include "trainer/graph/apply.h"
#include "trainer/kernels/parallel.h"
#include "trainer/kernels/row_sums.h"
#include "trainer/kernels/sort.h"
#include "trainer/ops/embedding.h"

namespace lockstep::job {
namespace {

Spec spec_of_ids(int64_t count, Device device, DType dtype = DType::kI32) {
  return {dtype, device, Extent::varying(count, device)};
}

std::span<std::byte> span_of_rows(const Tensor& tensor, int64_t first, int64_t count) {
  const size_t row_bytes = tensor.spec().row_bytes();
  return {tensor.address() + first * row_bytes, count * row_bytes};
}

/// A batch's distinct ids of one table.
struct DistinctIds {
  /// In the order of their owners: each id's number among its owner's rows.
  std::vector<int32_t> local_rows;
  std::vector<int32_t> count_by_owner;
  /// For each id of the table's features, one after another: its index in `local_rows`.
  std::vector<int32_t> numbers;
};

/// The place of each id of the table's features. To sort these also groups them by owner.
template <class Id>
Tensor places_of_ids(const ShardedTable& table, const data::Batch& batch) {
  int64_t count = 0;
  for (const size_t feature : table.features) count += batch.features[feature].rows();
  Tensor places = Tensor::uninitialized(spec_of_ids(count, Device::kCpu, dtype_of<Id>()));
  for (Id* out = places.data<Id>(); const size_t feature : table.features) {
    const Tensor& ids = batch.features[feature];
    const std::string_view words = bytes_of(batch.id_words[feature]);
    cpu::for_each(ids.rows(), 4, [=, split = table.split, step = ids.width()](int64_t i) {
      out[i] = static_cast<Id>(split.place_of(load<Id>(words, i * step)));
    });
    out += ids.rows();
  }
  return places;
}

template <class Id>
DistinctIds find_distinct(const ShardedTable& table, const data::Batch& batch, int ranks) {
  const Tensor places = places_of_ids<Id>(table, batch);
  Stream& stream = Stream::of(Device::kCpu);
  stream.recycle_scratch();
  const cpu::Sorted<Id> sorted = cpu::sort_ids<Id>(stream, {&places, 1});

  DistinctIds found{std::vector<int32_t>(sorted.groups), {}, std::vector<int32_t>(places.rows())};
  for (int64_t owner = 0, next = 0; owner < ranks; ++owner) {
    const Range owned = table.split.of_rank(static_cast<int>(owner), ranks).places();
    const int64_t first = next;
    for (; next < sorted.groups && sorted.ids[next] < owned.end; ++next)
      found.local_rows[next] = static_cast<int32_t>(sorted.ids[next] - owned.begin);
    found.count_by_owner.push_back(static_cast<int32_t>(next - first));
  }
  // By members and not by groups, whose short loops would be mispredicted.
  cpu::parallel_for(places.rows(), 8,
                    [sorted, numbers = found.numbers.data()](int64_t begin, int64_t end) {
                      auto group = static_cast<int32_t>(
                          std::upper_bound(sorted.starts, sorted.starts + sorted.groups, begin) -
                          sorted.starts - 1);
                      for (int64_t member = begin; member < end; ++member) {
                        group += member == sorted.starts[group + 1] ? 1 : 0;
                        numbers[sorted.members[member]] = group;
                      }
                    });
  return found;
}

DistinctIds find_distinct_ids(const ShardedTable& table, const data::Batch& batch, int ranks) {
  const bool is_wide = batch.features[table.features[0]].dtype() == DType::kI64;
  return (is_wide ? find_distinct<int64_t> : find_distinct<int32_t>)(table, batch, ranks);
}

/// The feature, with `numbers` in the place of its ids.
Tensor renumbered(const data::Batch& batch, size_t feature, std::span<const int32_t> numbers) {
  const Spec spec = batch.features[feature].spec().as(DType::kI32);
  if (spec.width() == 1) {
    Tensor ids = Tensor::uninitialized(spec);
    copy_bytes(spec.device, ids.address(), numbers.data(), numbers.size_bytes());
    return ids;
  }
  std::vector<int32_t> weighted = batch.id_words[feature];
  for (size_t i = 0; i < numbers.size(); ++i) weighted[2 * i] = numbers[i];
  return Tensor::from(spec, weighted);
}

/// (ids, values, sources, fetched rows) -> the sums of SumById, on the CPU. The ids are known to be
/// all numbers of those rows, so it needs no sort.
struct SumIntoRows {
  static constexpr OpInfo info{.name = "sum_into_rows", .spec_only_inputs = {3}};

  Specs infer(const Specs& in) const { return {in[3]}; }
  void cpu(const KernelArgs& k) const {
    const auto* ids = k.in[0].data<int32_t>();
    const cpu::IndexedRows terms{k.in[1].data<float>(), k.in[1].width(), k.in[2].data<int32_t>()};
    auto* sums = k.out[0].data<float>();
    const int64_t count = k.in[0].rows();
    const int64_t width = terms.width;
    const int64_t parts = cpu::thread_count();
    cpu::for_each(parts, count * width, [=, rows = k.out[0].rows()](int64_t part) {
      const Range mine = share_of(rows, part, parts);
      std::fill(sums + mine.begin * width, sums + mine.end * width, -0.0F);
      for (int64_t i = 0; i < count; ++i) {
        const float* coming = sums + ids[std::min(i + cpu::kRowsAhead, count - 1)] * width;
        for (int64_t j = 0; j < width; j += cpu::kFloatsPerLine) __builtin_prefetch(coming + j);
        if (ids[i] < mine.begin || ids[i] >= mine.end) continue;
        float* sum = sums + ids[i] * width;
        const float* term = terms(i);
        LOCKSTEP_INDEPENDENT_ITERATIONS
        for (int64_t j = 0; j < width; ++j) sum[j] += term[j];
      }
    });
  }
};

/// row -> those of all ranks. No CUDA graph captures it.
struct GatherOverRanks {
  comm::Communicator* communicator = nullptr;

  static constexpr OpInfo info{.name = "gather_over_ranks", .capturable = false};
  static constexpr auto attributes = std::tuple{};

  Specs infer(const Specs& in) const {
    return {{in[0].dtype, in[0].device, communicator->size(), in[0].row_shape}};
  }
  void cuda(const KernelArgs& k) const { cpu(k); }
  void cpu(const KernelArgs& k) const {
    const auto row_of = [&](int rank) { return span_of_rows(k.out[0], rank, 1); };
    const std::span<std::byte> mine = row_of(communicator->rank());
    copy_bytes(k.stream.device(), mine.data(), k.in[0].address(), mine.size());
    communicator->all_gather([&](int rank) { return comm::Parts{row_of(rank)}; });
    communicator->wait();
  }
};

}  // namespace

RowExchange::RowExchange(const std::vector<ShardedTable>& tables, const Hardware& hardware,
                         Group& group, std::span<const data::Batch> batches, int64_t most_batches)
    : tables_(tables),
      hardware_(hardware),
      rank_(group.rank()),
      ranks_(group.size()),
      most_batches_(most_batches),
      traffic_(tables.size()) {
  const ProfileSpan span("ask for rows");
  for (size_t table = 0; table < tables.size(); ++table) {
    for (const data::Batch& batch : batches)
      traffic_[table].requests.push_back(request_for(tables[table], batch));
  }
  std::vector<int32_t> counts;
  for (int owner = 0; owner < ranks_; ++owner) {
    for (const Traffic& traffic : traffic_) {
      for (const Request& request : traffic.requests) counts.push_back(request.counts[owner]);
      counts.insert(counts.end(), most_batches - batches.size(), 0);
    }
  }
  counts = load_all<int32_t>(group.all_to_all(bytes_of(counts)));
  auto next = counts.begin();
  for (int peer = 0; peer < ranks_; ++peer) {
    for (Traffic& traffic : traffic_) {
      traffic.service.counts.insert(traffic.service.counts.end(), next, next + most_batches);
      next += most_batches;
    }
  }
  for (Traffic& traffic : traffic_) {
    End& service = traffic.service;
    const int64_t total = std::accumulate(service.counts.begin(), service.counts.end(), int64_t{0});
    service.ids = Tensor::uninitialized(spec_of_ids(total, hardware.device));
    move(traffic, &End::ids, Direction::kToOwners);
  }
}

RowExchange::Request RowExchange::request_for(const ShardedTable& table,
                                              const data::Batch& batch) const {
  DistinctIds distinct = find_distinct_ids(table, batch, ranks_);
  Request request;
  request.ids = Tensor::from(spec_of_ids(std::ssize(distinct.local_rows), hardware_.device),
                             distinct.local_rows);
  request.counts = std::move(distinct.count_by_owner);
  for (std::span<const int32_t> numbers = distinct.numbers; const size_t feature : table.features) {
    const int64_t count = batch.features[feature].rows();
    request.features.push_back(renumbered(batch, feature, numbers.first(count)));
    numbers = numbers.subspan(count);
  }
  return request;
}

void RowExchange::move(const Traffic& traffic, Tensor End::* what, Direction direction) const {
  std::vector<comm::Transfer> of_requests;
  std::vector<comm::Transfer> of_service;
  std::vector<int64_t> requested(traffic.requests.size());
  int64_t served = 0;
  for (int peer = 0; peer < ranks_; ++peer) {
    for (int64_t batch = 0; batch < most_batches_; ++batch) {
      const int32_t count = traffic.service.counts[peer * most_batches_ + batch];
      std::span<std::byte> here = span_of_rows(traffic.service.*what, served, count);
      served += count;
      std::span<std::byte> there;
      if (batch < std::ssize(traffic.requests)) {
        const Request& request = traffic.requests[batch];
        there = span_of_rows(request.*what, requested[batch], request.counts[peer]);
        requested[batch] += request.counts[peer];
      }
      if (peer == rank_) {
        if (direction == Direction::kFromOwners) std::swap(here, there);
        copy_bytes(hardware_.device, here.data(), there.data(), here.size());
        continue;
      }
      if (!here.empty()) of_service.push_back({peer, here});
      if (!there.empty()) of_requests.push_back({peer, there});
    }
  }
  if (!hardware_.communicator) return;
  if (direction == Direction::kToOwners) {
    hardware_.communicator->transfer(of_requests, of_service);
  } else {
    hardware_.communicator->transfer(of_service, of_requests);
  }
}

void RowExchange::wait() const {
  if (hardware_.communicator) hardware_.communicator->wait();
}

void RowExchange::fetch(const std::vector<RowSource>& sources) {
  const ProfileSpan span("fetch rows");
  wait();
  for (size_t table = 0; table < tables_.size(); ++table) {
    Traffic& traffic = traffic_[table];
    traffic.service.rows = sources[table](traffic.service.ids);
    for (Request& request : traffic.requests) {
      request.rows =
          Tensor::uninitialized(request.ids.spec().with_rows_of({tables_[table].weight.width()}));
    }
    move(traffic, &End::rows, Direction::kFromOwners);
  }
  wait();
}

Tensors RowExchange::inputs_for(size_t batch) const {
  Tensors inputs;
  for (const Traffic& traffic : traffic_) {
    const Request& request = traffic.requests.at(batch);
    inputs.push_back(request.rows);
    inputs.insert(inputs.end(), request.features.begin(), request.features.end());
  }
  return inputs;
}

void RowExchange::keep_gradient(size_t batch, size_t table, const Tensor& sums) {
  std::vector<Request>& requests = traffic_[table].requests;
  Tensor& rows = requests.at(batch).rows;
  if (batch + 1 == requests.size()) {
    rows = sums;
  } else {
    copy_bytes(hardware_.device, rows.address(), sums.address(), rows.bytes().size());
  }
}

SparseRows RowExchange::send_gradients(size_t table) {
  const Traffic& traffic = traffic_[table];
  move(traffic, &End::rows, Direction::kToOwners);
  return {traffic.service.ids, traffic.service.rows};
}

Tensor sum_by_fetched_row(const Gradient& gradient, const ShardedTable& table,
                          const Tensor& fetched) {
  if (gradient.sparse.size() != table.features.size())
    throw InputError("cannot shard {}: a later layer passes no gradient back to it", table.key);
  if (gradient.sparse.size() > 1) return sum_by_id(gradient.sparse).values;
  const SparseRows rows = joined_rows(gradient.sparse, fetched);
  if (fetched.device() != Device::kCpu) return sum_by_id({rows}).values;
  return apply(SumIntoRows{}, {rows.ids, rows.values, rows.sources, fetched})[0];
}

int64_t count_distinct_ids(const ShardedTable& table, const data::Batch& batch) {
  return std::ssize(find_distinct_ids(table, batch, 1).local_rows);
}

Tensor gather_over_ranks(const Tensor& row, comm::Communicator* communicator) {
  return communicator == nullptr ? row : apply(GatherOverRanks{communicator}, {row})[0];
}

}  // namespace lockstep::job
