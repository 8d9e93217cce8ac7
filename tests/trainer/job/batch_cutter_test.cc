#include "trainer/infer/predictor.h"

#include "tests/support/checks.h"

namespace lockstep::job {

TEST(BatchCutterTest, BatchesShrinkOnlyForLongRowsOrManyLabels) {
  const auto ends = [](int64_t outputs, int64_t words) {
    BatchCutter cutter(outputs);
    std::vector<int> rows;
    for (int row = 1; row <= 512; ++row) {
      if (cutter.ends_batch_with(words)) rows.push_back(row);
    }
    return rows;
  };
  EXPECT_THAT(ends(77, 30), ElementsAre(256, 512));
  EXPECT_THAT(ends(0, 1000), ElementsAre(132, 256, 388, 512));
  EXPECT_THAT(ends(80'000, 30), ElementsAre(104, 208, 256, 360, 464, 512));
  EXPECT_EQ(ends(2, 1'000'000).size(), 512);
}

}  // namespace lockstep::job
