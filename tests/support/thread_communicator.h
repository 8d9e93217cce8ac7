#pragma once

#include <gtest/gtest.h>

#include <utility>
#include "base/bytes.h"
#include "comm/communicator.h"

namespace lockstep {

/// A communicator over host memory for the ranks of `on_ranks`. All its work happens in `wait`,
/// which is the latest that the interface allows.
class ThreadCommunicator final : public comm::Communicator {
 public:
  explicit ThreadCommunicator(Group& group) : group_(group) {}

  int rank() const override { return group_.rank(); }
  int size() const override { return group_.size(); }

  void allreduce_sum(std::span<float> /*values*/) override { FAIL() << "it has no allreduce"; }

  void transfer(const std::vector<comm::Transfer>& sends,
                const std::vector<comm::Transfer>& receives) override {
    queue_.emplace_back([=, this](void* /*stream*/) {
      const std::vector<std::string> offers = group_.exchange(bytes_of(sends));
      for (int peer = 0; peer < size(); ++peer) {
        std::vector<comm::Transfer> offered = load_all<comm::Transfer>(offers[peer]);
        std::erase_if(offered, [&](const comm::Transfer& send) { return send.peer != rank(); });
        size_t next = 0;
        for (const comm::Transfer& receive : receives) {
          if (receive.peer != peer) continue;
          ASSERT_EQ(offered.at(next).bytes.size(), receive.bytes.size());
          std::ranges::copy(offered[next++].bytes, receive.bytes.begin());
        }
        ASSERT_EQ(next, offered.size());
      }
      group_.exchange("");
    });
  }

  void enqueue(std::function<void(void*)> work) override { queue_.push_back(std::move(work)); }

  void wait() override {
    for (const auto& work : std::exchange(queue_, {})) work(nullptr);
  }

 private:
  Group& group_;
  std::vector<std::function<void(void*)>> queue_;
};

}  // namespace lockstep
