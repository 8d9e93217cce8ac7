#include "trainer/ops/dropout.h"

#include "tests/trainer/support/devices.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/kernels/philox.h"
#include "trainer/kernels/random.h"

namespace lockstep {

class DropoutTest : public DeviceTest {
 protected:
  static Floats mask(const Spec& spec, DropoutWords words, float rate = 0.5F) {
    const Tensor state = Tensor::from(DropoutWords::spec(device()), words.to_vector());
    return values(dropout(fill_like(Tensor::placeholder(spec), 1), state, rate));
  }
};
ON_BOTH_DEVICES(DropoutTest);

TEST_P(DropoutTest, DropsTheRateAndScalesTheRest) {
  const Floats drawn = mask(Spec::dense({200, 101}, device()), {}, 0.2F);
  EXPECT_THAT(drawn, Each(AnyOf(0, 1.25)));
  EXPECT_NEAR(std::ranges::count(drawn, 0), 0.2 * 200 * 101, 200);
}

TEST_P(DropoutTest, DrawsFromPhiloxAtTheDocumentedCounter) {
  const Floats drawn =
      mask(ragged({{0, 1, 4}}, {8}), {.key = 11, .step = 5, .first_example = 20, .calls = 2});
  for (int j = 0; j < 8; ++j) {  // Row 3 is position 2 of example 21.
    EXPECT_EQ(drawn[3 * 8 + j], philox(13, j / 4, 2, 21, 5).v[j % 4] >> 31 == 0 ? 0 : 2);
  }
}

TEST_P(DropoutTest, AnExamplesMaskDoesNotDependOnWhoHoldsIt) {
  const Floats whole = mask(ragged({{0, 2, 2, 5, 6}}, {9}), {});
  const Floats tail(whole.begin() + 18, whole.end());
  EXPECT_EQ(mask(ragged({{0, 3, 4}}, {9}), {.first_example = 2}), tail);
  EXPECT_EQ(mask(ragged({{0, 2, 3}, {0, 1, 3, 4}}, {9}), {.first_example = 2}), tail);
}

TEST_P(DropoutTest, EachKeyStepAndCallHasItsOwnMask) {
  const Tensor ones = floats({1, 64}, Floats(64, 1));
  const Tensor state = Tensor::zeros(DropoutWords::spec(device()));
  const Floats first = values(dropout(ones, state, 0.5F));
  EXPECT_EQ(first, mask(ones.spec(), {}));
  EXPECT_NE(first, values(dropout(ones, state, 0.5F)));
  EXPECT_NE(first, mask(ones.spec(), {.key = 99}));
  EXPECT_NE(first, mask(ones.spec(), {.step = 1}));
}

}  // namespace lockstep
