#include "trainer/train/whole_tables.h"

#include <algorithm>
#include <exception>

#include "base/bytes.h"
#include "comm/communicator.h"
#include "comm/link_error.h"

namespace lockstep::job {
namespace {

/// Rank 0 asks all others for their rows among some ids of a table, one order at a time.
class RowGather {
 public:
  RowGather(comm::World& world, const Weights& weights)
      : world_(world),
        weights_(weights),
        communicator_(world.size() > 1 ? comm::make_host_communicator(world) : nullptr) {}

  /// For the other ranks, until rank 0 has called `dismiss`.
  void serve() {
    for (Order order = announce({}); order.weight >= 0; order = announce({})) {
      std::string rows = own_rows(order);
      communicator_->transfer({{0, std::as_writable_bytes(std::span(rows))}}, {});
      communicator_->wait();
    }
  }

  void dismiss() { announce({}); }

  void gather(int64_t weight, Range ids, char* to) {
    const Order order = announce({weight, ids});
    const size_t row_bytes = weights_[weight].row_bytes();
    std::vector<std::string> parts(world_.size());
    std::vector<comm::Transfer> receives;
    for (int owner = 1; owner < world_.size(); ++owner) {
      split_of(order, owner).for_each_run(ids, [&](Range local, int64_t /*first_id*/) {
        parts[owner].append(local.size() * row_bytes, '\0');
      });
      receives.push_back({owner, std::as_writable_bytes(std::span(parts[owner]))});
    }
    if (communicator_) {
      communicator_->transfer({}, receives);
      communicator_->wait();
    }
    parts[0] = own_rows(order);

    for (int owner = 0; owner < world_.size(); ++owner) {
      const RowSplit split = split_of(order, owner);
      const char* next = parts[owner].data();
      split.for_each_run(ids, [&](Range local, int64_t first_id) {
        copy_spaced_rows(to + (first_id - ids.begin) * row_bytes, split.shards, next, 1,
                         local.size(), row_bytes);
        next += local.size() * row_bytes;
      });
    }
  }

 private:
  struct Order {
    /// Negative for none.
    int64_t weight = -1;
    Range ids;
  };

  /// Returns rank 0's.
  Order announce(Order order) { return load<Order>(world_.exchange(bytes_of(&order, 1))[0]); }

  RowSplit split_of(Order order, int owner) const {
    return weights_[order.weight].split.value_or(RowSplit()).of_rank(owner, world_.size());
  }

  /// Shard by shard.
  std::string own_rows(Order order) const {
    const checkpoint::Buffer& weight = weights_[order.weight];
    std::string rows;
    split_of(order, world_.rank()).for_each_run(order.ids, [&](Range local, int64_t /*first_id*/) {
      const size_t filled = rows.size();
      rows.resize(filled + local.size() * weight.row_bytes());
      weight.copy_rows(local, &rows[filled]);
    });
    return rows;
  }

  comm::World& world_;
  const Weights& weights_;
  std::unique_ptr<comm::Communicator> communicator_;
};

}  // namespace

std::string with_whole_tables(comm::World& world, const Weights& weights,
                              const std::function<std::string(const Weights&)>& work) {
  if (std::ranges::none_of(weights, [](const auto& weight) { return weight.split.has_value(); }))
    return world.from_leader([&] { return work(weights); });

  RowGather rows(world, weights);
  if (!world.is_leader()) {
    rows.serve();
    return world.from_leader(nullptr);
  }
  Weights whole = weights;
  for (int64_t i = 0; i < std::ssize(whole); ++i) {
    if (std::exchange(whole[i].split, std::nullopt))
      whole[i].read = std::bind_front(&RowGather::gather, &rows, i);
  }
  // The others must be dismissed before they can hear of an error.
  std::string result;
  std::exception_ptr failure;
  try {
    result = work(whole);
  } catch (const comm::LinkError&) {
    throw;
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  rows.dismiss();
  return world.from_leader([&] {
    if (failure) std::rethrow_exception(failure);
    return result;
  });
}

}  // namespace lockstep::job
