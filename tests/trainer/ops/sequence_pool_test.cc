#include "trainer/ops/pool.h"

#include <cmath>

#include "tests/trainer/support/devices.h"
#include "tests/trainer/support/gradient_check.h"
#include "trainer/graph/apply.h"
#include "trainer/graph/grad.h"
#include "trainer/ops/elementwise.h"

namespace lockstep {

class SequencePoolTest : public DeviceTest {
 protected:
  /// The output and the input's gradient.
  static std::pair<Tensor, Floats> pool(const Tensor& x, std::string_view type,
                                        const Floats& out_grad) {
    Tensor out;
    const auto result = grad(
        [&] {
          out = sequence_pool(x, false, type, 0.5F);
          return multiply(out, Tensor::from(out.spec(), out_grad));
        },
        {x});
    return {out, values(result.gradients[0].dense)};
  }

  static Ints max_index(const Tensor& x) {
    Graph tape;
    const ContextScope recording({.graph = &tape});
    sequence_pool(x, false, "MAX");
    return tape.nodes.at(0).outputs.at(1).to_vector<int32_t>();
  }
};
ON_BOTH_DEVICES(SequencePoolTest);

TEST_P(SequencePoolTest, GivesTheWorkedExampleWithOneLevelOrTwo) {
  const float a = 3.464102F;
  const float b = 6.928203F;
  const float c = 1.414214F;
  const float d = 2.828427F;
  const std::vector<std::tuple<std::string, Floats, Floats>> table = {
      {"SUM", {7, 12, 0.5, 0.5, -7, 7}, {6, 12, 6, 12, 6, 12, 2, 4, 2, 4}},
      {"AVERAGE", {2.333333F, 4, 0.5, 0.5, -3.5, 3.5}, {2, 4, 2, 4, 2, 4, 1, 2, 1, 2}},
      {"SQRT", {4.041452F, b, 0.5, 0.5, -4.949747F, 4.949747F}, {a, b, a, b, a, b, c, d, c, d}},
      {"MAX", {3, 5, 0.5, 0.5, -3, 7}, {0, 12, 6, 0, 0, 0, 2, 0, 0, 4}},
      {"FIRST", {1, 5, 0.5, 0.5, -3, 0}, {6, 12, 0, 0, 0, 0, 2, 4, 0, 0}},
      {"LAST", {3, 2, 0.5, 0.5, -4, 7}, {0, 0, 0, 0, 6, 12, 0, 0, 2, 4}}};
  for (const auto& levels : {std::vector<Ints>{{0, 3, 3, 5}}, {{0, 2, 3}, {0, 3, 3, 5}}}) {
    const Tensor x = Tensor::from(ragged(levels, {2}), Floats{1, 5, 3, 5, 3, 2, -3, 0, -4, 7});
    EXPECT_THAT(max_index(x), ElementsAre(1, 0, -1, -1, 3, 4));
    for (const auto& [type, expected_out, expected_grad] : table) {
      const auto [out, x_grad] = pool(x, type, {6, 12, 100, 200, 2, 4});
      EXPECT_THAT(values(out), Near(expected_out)) << type;
      EXPECT_THAT(x_grad, Near(expected_grad)) << type;
      EXPECT_THAT(out.shape(), ElementsAre(3, 2));
      ASSERT_EQ(out.spec().levels.size(), levels.size() - 1);
      if (levels.size() == 2) {
        EXPECT_THAT(out.spec().levels[0].on_host(), ElementsAre(0, 2, 3));
      }
    }
  }
}

TEST_P(SequencePoolTest, EmptySequencesGiveThePadValueAndPassNoGradient) {
  const Tensor x = Tensor::from(ragged({{0, 0, 3, 13, 13}}, {}), Floats(13, -2));
  for (const std::string_view type : names_of(PoolType())) {
    const auto [out, x_grad] = pool(x, type, {1, 0, 0, 1});
    EXPECT_THAT(values(out), ElementsAre(0.5, testing::Le(-2), testing::Le(-2), 0.5)) << type;
    EXPECT_THAT(x_grad, Each(0)) << type;
  }
}

TEST_P(SequencePoolTest, TakesFewerRowsThanSequencesAndAnEmptyBatch) {
  EXPECT_THAT(values(sequence_pool(Tensor::from(ragged({{0, 0, 0, 1}}, {}), Floats{4}))),
              ElementsAre(0, 0, 4));
  const auto [out, x_grad] = pool(random(ragged({{0}}, {3})), "MAX", {});
  EXPECT_THAT(out.shape(), ElementsAre(0, 3));
  EXPECT_THAT(x_grad, IsEmpty());
}

TEST_P(SequencePoolTest, MaxPropagatesNanAndKeepsMinusInfinity) {
  const Tensor x =
      Tensor::from(ragged({{0, 2}}, {4}), Floats{NAN, 2, -INFINITY, NAN, 2, NAN, -INFINITY, NAN});
  for (const bool is_test : {false, true}) {
    EXPECT_THAT(values(sequence_pool(x, is_test, "MAX")), NearOrNan({NAN, NAN, -INFINITY, NAN}));
  }
  EXPECT_THAT(max_index(x), ElementsAre(0, 1, 0, 0));
}

TEST_P(SequencePoolTest, GradientsAreRightAtAnyRank) {
  const Tensor x = random(ragged({{0, 0, 3, 4, 4, 7}}, {2, 3}));
  for (const std::string_view type : names_of(PoolType())) {
    SCOPED_TRACE(type);
    expect_right_gradients([&] { return sequence_pool(x, false, type); }, {x});
  }
}

TEST_P(SequencePoolTest, MistakesAreNamed) {
  const Tensor x = random(ragged({{0, 2}}, {2}));
  EXPECT_THAT(error_of([&] { grad([&] { return sequence_pool(x, true, "MAX"); }, {x}); }),
              HasSubstr("is_test=true"));
  EXPECT_THAT(error_of([&] { sequence_pool(x, false, "max"); }),
              HasSubstr("did you mean \"MAX\"?"));
  EXPECT_EQ(error_of([&] { sequence_pool(random({2, 2})); }),
            "sequence_pool(F32[2, 2]): needs sequences, and its input has no offsets");
}

}  // namespace lockstep
