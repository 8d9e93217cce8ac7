#include "comm/tree_sum.h"

#include <bit>
#include <cmath>
#include <random>

#include "tests/support/checks.h"
#include "tests/support/thread_communicator.h"
#include "tests/support/thread_ranks.h"

namespace lockstep::comm {
namespace {

using Values = std::vector<float>;
constexpr int64_t kSize = 101;

/// Of such different sizes that any other order of additions shows.
Values values_of_lane(int64_t lane, int64_t step) {
  std::mt19937 engine(100 * step + lane);
  Values values(kSize);
  for (float& value : values)
    value = std::ldexp(std::uniform_real_distribution<float>(-1, 1)(engine), engine() % 12);
  return values;
}

Values plain_tree(int64_t first, uint64_t count, int64_t step) {
  if (count == 1) return values_of_lane(first, step);
  const uint64_t left = std::bit_floor(count - 1);
  Values sum = plain_tree(first, left, step);
  const Values right = plain_tree(first + left, count - left, step);
  for (int64_t i = 0; i < kSize; ++i) sum[i] += right[i];
  return sum;
}

Arithmetic plain_arithmetic(int& allocations) {
  const auto allocate = [&allocations](size_t count) {
    ++allocations;
    const auto values = std::make_shared<Values>(count, NAN);
    return std::shared_ptr<float>(values, values->data());
  };
  const auto add = [](void* /*stream*/, std::span<float> out, std::span<const float* const> terms) {
    for (size_t i = 0; i < out.size(); ++i) {
      float sum = terms.back()[i];
      for (size_t term = terms.size() - 1; term-- > 0;) sum = terms[term][i] + sum;
      out[i] = sum;
    }
  };
  return {allocate, add};
}

void sum_on_one_rank(Group& group, int64_t lanes) {
  // One bucket has fewer elements than there may be ranks.
  const std::vector<Range> buckets = {{0, 60}, {60, 63}, {63, kSize}};
  ThreadCommunicator communicator(group);
  Values buffer(kSize);
  int allocations = 0;
  TreeSum sum(buffer, lanes, 60, group.size() > 1 ? &communicator : nullptr,
              plain_arithmetic(allocations));
  for (int64_t step = 0; step < 2; ++step) {
    for (int64_t lane = sum.my_lanes().begin; lane < sum.my_lanes().end; ++lane) {
      const Values values = values_of_lane(lane, step);
      for (const Range bucket : buckets) {
        std::copy_n(&values[bucket.begin], bucket.size(), &buffer[bucket.begin]);
        sum.add_lane(lane, bucket);
      }
    }
    communicator.wait();
    EXPECT_EQ(buffer, plain_tree(0, lanes, step))
        << lanes << " lanes, rank " << group.rank() << " of " << group.size();
  }
}

}  // namespace

TEST(TreeSum, GivesEveryRankThePlainTreesBitsForAllRanksAndLanesUpTo17) {
  for (int lanes = 1; lanes <= 17; ++lanes) {
    for (int ranks = 1; ranks <= lanes; ++ranks)
      on_ranks(ranks, [=](Group& group) { sum_on_one_rank(group, lanes); });
  }
}

TEST(TreeSum, KeepsOneBufferForEachOpenLevel) {
  Values buffer(kSize);
  for (const auto& [lanes, levels] : {std::pair{1, 0}, {2, 1}, {8, 3}, {9, 3}, {16, 4}}) {
    int allocations = 0;
    const TreeSum sum(buffer, lanes, kSize, nullptr, plain_arithmetic(allocations));
    EXPECT_EQ(allocations, levels) << lanes << " lanes";
  }
}

}  // namespace lockstep::comm
