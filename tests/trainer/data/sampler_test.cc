#include "trainer/data/sampler.h"

#include <numeric>

#include "tests/support/checks.h"

namespace lockstep::data {
namespace {

std::vector<int64_t> epoch_order(const Sampler& sampler, int64_t epoch, int ranks) {
  std::vector<int64_t> order;
  int64_t steps = 0;
  for (Position at{epoch, 0}; at.epochs_done == epoch; at = sampler.after_batch(at), ++steps) {
    EXPECT_EQ(sampler.steps_left(at, epoch + 1) + steps, sampler.steps_left({}, 1));
    for (int rank = 0; rank < ranks; ++rank) {
      const auto share = sampler.examples(at, share_of(sampler.batch_size(at), rank, ranks));
      order.insert(order.end(), share.begin(), share.end());
    }
  }
  EXPECT_EQ(sampler.steps_left({}, 3), 3 * steps);
  return order;
}

}  // namespace

TEST(Sampler, AnEpochUsesEachExampleOnceInOneOrderOnAnyRanks) {
  for (const int64_t examples : {1, 2, 3, 4, 5, 101, 256, 257, 1031}) {
    const Sampler sampler(1, examples, 6);
    std::vector<int64_t> order = epoch_order(sampler, 2, 1);
    for (const int ranks : {2, 3, 4}) EXPECT_EQ(epoch_order(sampler, 2, ranks), order);
    std::vector<int64_t> all(examples);
    std::iota(all.begin(), all.end(), 0);
    std::ranges::sort(order);
    EXPECT_EQ(order, all);
  }
}

TEST(Sampler, TheOrderDependsOnTheSeedAndTheEpoch) {
  const auto order = epoch_order(Sampler(1, 100, 8), 0, 1);
  EXPECT_NE(epoch_order(Sampler(1, 100, 8), 1, 1), order);
  EXPECT_NE(epoch_order(Sampler(2, 100, 8), 0, 1), order);
  EXPECT_EQ(epoch_order(Sampler(1, 100, 9), 0, 1), order);
}

TEST(Sampler, EveryExampleIsAsLikelyToComeFirst) {
  std::vector<int> firsts(5);
  for (int64_t epoch = 0; epoch < 5000; ++epoch)
    ++firsts[Sampler(1, 5, 1).examples({epoch, 0}, {0, 1})[0]];
  EXPECT_THAT(firsts, Each(AllOf(testing::Gt(900), testing::Lt(1100))));
}

}  // namespace lockstep::data
