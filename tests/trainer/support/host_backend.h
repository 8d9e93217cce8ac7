#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "trainer/ops/rnn/persistent_rnn.h"
#include "trainer/tensor/extent.h"

namespace lockstep {

/// Stands in for gpu::DeviceBackend and gpu::CooperativeGrid, and runs their threads one by one on
/// the CPU. Threads that may run at once on a GPU run upwards or downwards, so a missing barrier
/// gives a wrong result in one of the two orders. Fresh memory holds NaN, or -1.
class HostBackend {
 public:
  explicit HostBackend(bool downwards = false) : downwards_(downwards) {}

  template <class T>
  T* scratch(int64_t count) const {
    std::vector<gpu::Quad>& block =
        blocks_.emplace_back((count * sizeof(T) + sizeof(gpu::Quad) - 1) / sizeof(gpu::Quad));
    std::ranges::fill(std::as_writable_bytes(std::span(block)), std::byte{0xFF});
    return reinterpret_cast<T*>(block.data());
  }

  template <class Body>
  void for_each(RowCount rows, int64_t width, const Body& body) const {
    in_order(rows.get() * width, [&](int64_t i) { body(i / width, i % width); });
  }

  void sort_pairs(int32_t count, const uint32_t* keys, const int32_t* values, uint32_t* sorted_keys,
                  int32_t* sorted_values) const {
    std::vector<int32_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int32_t i) { return std::pair{keys[i], i}; });
    for (int32_t i = 0; i < count; ++i) {
      sorted_keys[i] = keys[order[i]];
      sorted_values[i] = values[order[i]];
    }
  }

  void exclusive_sum(int32_t count, const int32_t* values, int32_t* sums) const {
    std::exclusive_scan(values, values + count, sums, 0);
  }

  template <class Program>
  void launch_cooperative(const Program& program) const {
    Grid grid{this};
    const auto bytes = static_cast<int64_t>(program.plan.matrix.shared_bytes());
    for (int i = 0; i < program.plan.blocks(); ++i)
      grid.blocks.push_back({this, i, scratch<std::byte>(bytes)});
    program(grid);
  }

 private:
  struct Grid {
    struct Block {
      const HostBackend* backend;
      int number;
      std::byte* memory;

      int index() const { return number; }
      gpu::Quad* shared() const { return reinterpret_cast<gpu::Quad*>(memory); }
      template <class Body>
      void each_thread(const Body& body) const {
        backend->in_order(gpu::PersistentMatrix::kThreads, body);
      }
    };

    const HostBackend* backend;
    std::vector<Block> blocks;

    template <class Body>
    void each_block(const Body& body) const {
      backend->in_order(std::ssize(blocks), [&](int64_t i) { body(blocks[i]); });
    }
  };

  template <class Count, class Body>
  void in_order(Count count, const Body& body) const {
    for (Count i = 0; i < count; ++i) body(downwards_ ? count - 1 - i : i);
  }

  bool downwards_;
  mutable std::vector<std::vector<gpu::Quad>> blocks_;
};

}  // namespace lockstep
