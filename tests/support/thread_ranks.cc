#include "tests/support/thread_ranks.h"

#include <gtest/gtest.h>

#include <barrier>
#include <thread>

namespace lockstep {
namespace {

class ThreadRank final : public Group {
 public:
  ThreadRank(int rank, std::vector<std::string>& board, std::barrier<>& barrier)
      : rank_(rank), board_(board), barrier_(barrier) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(board_.size()); }

  std::vector<std::string> exchange(std::string_view message) override {
    board_[rank_] = message;
    barrier_.arrive_and_wait();
    std::vector<std::string> messages = board_;
    barrier_.arrive_and_wait();
    return messages;
  }

 private:
  int rank_;
  std::vector<std::string>& board_;
  std::barrier<>& barrier_;
};

}  // namespace

void on_ranks(int size, const std::function<void(Group&)>& body) {
  std::vector<std::string> board(size);
  std::barrier<> barrier(size);
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back([&, rank] {
      ThreadRank group(rank, board, barrier);
      EXPECT_NO_THROW(body(group));
      barrier.arrive_and_drop();
    });
  }
}

}  // namespace lockstep
