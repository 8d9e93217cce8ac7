// The sums that let a table's owners get the bits of a rank that holds it whole.

#include <algorithm>
#include <numeric>

#include "tests/trainer/support/devices.h"
#include "trainer/graph/apply.h"
#include "trainer/kernels/random.h"
#include "trainer/ops/clip.h"
#include "trainer/ops/embedding.h"

namespace lockstep {

TEST(OrderFreeSum, HasOneValueInAnyOrderAndGroupingAndIsAsExactAsADouble) {
  std::mt19937 engine(1);
  for (const int spread : {1, 40, 500}) {
    std::vector<double> terms(999, 0.0);
    long double exact = 0;
    for (double& term : std::span(terms).subspan(3))
      exact += term = std::ldexp(engine(), static_cast<int>(engine() % spread) - spread / 2);
    const auto sum_of = [](std::span<const double> part) {
      OrderFreeSum sum{};
      for (const double term : part) sum = sum + OrderFreeSum::of(term);
      return sum;
    };
    const double first = sum_of(terms).value();
    EXPECT_NEAR(first, static_cast<double>(exact), 1e-12 * first);
    for (const size_t cut : {1, 17, 500}) {
      std::ranges::shuffle(terms, engine);
      EXPECT_EQ(
          (sum_of(std::span(terms).subspan(cut)) + sum_of(std::span(terms).first(cut))).value(),
          first);
    }
  }
  EXPECT_EQ(OrderFreeSum{}.value(), 0);
  EXPECT_EQ((OrderFreeSum::of(9) + OrderFreeSum::of(16)).value(), 25);
  for (const double wrong : {HUGE_VAL, std::nan("")})
    EXPECT_TRUE(std::isnan((OrderFreeSum::of(1) + OrderFreeSum::of(wrong)).value()));
}

using ShardSumsTest = DeviceTest;
ON_BOTH_DEVICES(ShardSumsTest);

TEST_P(ShardSumsTest, TheNormIsTheSameHoweverTheRowsAreDealtOut) {
  constexpr int64_t kRows = 4000;
  constexpr int64_t kWidth = 83;
  const Floats all = values(random({kRows, kWidth}));
  const auto sum_of = [](const Tensors& parts) { return apply(SumOfSquares{true}, parts)[0]; };
  const Tensor whole = sum_of({floats({kRows, kWidth}, all)});
  Tensors of_ranks;
  for (int64_t rank = 0; rank < 3; ++rank) {
    Floats own;
    for (int64_t row = kRows - 1 - rank; row >= 0; row -= 3)
      std::copy_n(&all[row * kWidth], kWidth, std::back_inserter(own));
    of_ranks.push_back(
        sum_of({floats({std::ssize(own) / kWidth, kWidth}, own), floats({0, kWidth}, {})}));
  }
  EXPECT_EQ(sum_of(of_ranks).to_vector<int64_t>(), whole.to_vector<int64_t>());
  const Tensors factor_and_norm = apply(ClipFactor{2}, {Tensor::scalar(1, device()), whole});
  const double norm = std::sqrt(std::inner_product(all.begin(), all.end(), all.begin(), 0.0));
  EXPECT_NEAR(factor_and_norm[1].item(), norm, 1e-6 * norm);
  EXPECT_NEAR(factor_and_norm[0].item(), 2 / norm, 1e-8);
}

TEST_P(ShardSumsTest, LanesThatAreSummedTogetherOrEachByItselfGiveTheSameBits) {
  constexpr int64_t kWidth = 83;
  const auto list_of = [](const Ints& numbers) {
    return Tensor::from(Spec::dense({std::ssize(numbers)}, device(), DType::kI32), numbers);
  };
  Ints ids;
  Ints sources;
  Floats rows;
  Ints starts = {0};
  std::vector<SparseRows> summed_lanes;
  for (const int32_t sequences : {50, 0, 3, 70}) {
    const Tensor lane = random({sequences, kWidth});
    Ints own_ids;
    Ints own_sources;
    for (int32_t token = 0; token < 5 * sequences; ++token) {
      own_ids.push_back(static_cast<int32_t>(engine_() % (1 + engine_() % 40)));
      own_sources.push_back(token / 5);
      sources.push_back(starts.back() + token / 5);
    }
    summed_lanes.push_back(sum_by_id({{list_of(own_ids), lane, list_of(own_sources)}}));
    std::ranges::copy(own_ids, std::back_inserter(ids));
    std::ranges::copy(values(lane), std::back_inserter(rows));
    starts.push_back(starts.back() + sequences);
  }
  SparseRows all{list_of(ids), floats({starts.back(), kWidth}, rows), list_of(sources)};
  const Floats in_one_go = values(sum_by_id({all}).values);
  all.lane_starts = list_of(starts);
  const SparseRows together = sum_by_id({all});
  const SparseRows apart = sum_by_id(summed_lanes);
  EXPECT_EQ(together.ids.to_vector<int32_t>(), apart.ids.to_vector<int32_t>());
  EXPECT_EQ(values(together.values), values(apart.values));
  EXPECT_THAT(values(together.values),
              AllOf(Near(in_one_go, 1e-4F), Not(ElementsAreArray(in_one_go))));
}

TEST_P(ShardSumsTest, EachRankDrawsItsOwnRowsOfTheWholeTable) {
  for (const int64_t width : {1, 6, 8}) {
    const Floats whole = values(uniform_random({37, width}, device(), 0.5F, 7));
    Floats found(whole.size());
    for (int rank = 0; rank < 3; ++rank) {
      const RowSplit split = RowSplit{37, 16}.of_rank(rank, 3);
      const Floats own = values(uniform_random(split, width, device(), 0.5F, 7));
      for (int64_t id = 0; id < 37; ++id) {
        const int64_t local = split.place_of(id) - split.places().begin;
        if (local >= 0 && local < split.local_rows())
          std::copy_n(&own[local * width], width, &found[id * width]);
      }
    }
    EXPECT_EQ(found, whole);
  }
}

}  // namespace lockstep
