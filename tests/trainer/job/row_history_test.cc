#include "trainer/train/row_history.h"

#include <numeric>
#include <thread>

#include "base/bytes.h"
#include "tests/trainer/support/devices.h"

namespace lockstep::job {

/// The table has 5 MB, in several blocks and a short one. The parameter says whether they spill.
class RowHistoryTest : public testing::TestWithParam<bool> {
 protected:
  static constexpr int64_t kRows = 130'003;
  static constexpr int64_t kWidth = 10;

  RowHistoryTest() { std::iota(live_.data<float>(), live_.data<float>() + live_.size(), 0.0F); }

  /// Some rows more than once, and those of the first block most.
  void update(int count) {
    Ints rows(count);
    for (int32_t& row : rows)
      row = static_cast<int32_t>(engine_() % (engine_() % 2 == 0 ? kRows : 9000));
    history_.before_update(rows);
    for (const int32_t row : rows) live_.data<float>()[row * kWidth + row % kWidth] -= 7;
  }

  Floats read(Range rows) const {
    Floats found(rows.size() * kWidth);
    history_.read(rows, reinterpret_cast<char*>(found.data()));
    return found;
  }

  TemporaryDirectory scratch_;
  std::mt19937 engine_{1};
  Tensor live_ = Tensor::uninitialized(Spec::dense({kRows, kWidth}, Device::kCpu));
  RowHistory history_{live_, GetParam() ? scratch_.path() : ""};
};
INSTANTIATE_TEST_SUITE_P(, RowHistoryTest, testing::Bool());

TEST_P(RowHistoryTest, KeepsTheRowsAsTheyWereHoweverManyChange) {
  for (int start = 0; start < 2; ++start) {
    history_.reset();
    const Floats before = values(live_);
    for (const int count : {0, 50, 3000, 400'000}) {
      update(count);
      EXPECT_TRUE(read({0, kRows}) == before) << count;
      EXPECT_EQ(read({77, 78}), Floats(&before[770], &before[780]));
    }
  }
  EXPECT_THAT(local_file_system().list(scratch_.path()), IsEmpty());
}

TEST_P(RowHistoryTest, KeepsAFewVeryWideRows) {
  for (const int32_t rows : {1, 20}) {
    const Tensor wide = Tensor::zeros(Spec::dense({rows, 1'100'000 / rows}, Device::kCpu));
    RowHistory history(wide, GetParam() ? scratch_.path() : "");
    for (int32_t row = 0; row < rows; ++row) {
      history.before_update({&row, 1});
      wide.data<float>()[row * wide.width()] = 1;
    }
    Floats found(wide.size(), 2);
    history.read({0, rows}, reinterpret_cast<char*>(found.data()));
    EXPECT_TRUE(found == Floats(wide.size(), 0)) << rows;
  }
}

TEST_P(RowHistoryTest, CanBeSetToOtherValues) {
  Floats other = values(live_);
  for (int64_t row = 0; row < kRows; row += row < 20'000 ? 2 : 501) other[row * kWidth] = -1;
  history_.set({5000, kRows}, bytes_of(other).substr(5000 * kWidth * sizeof(float)));
  history_.set({0, 5000}, bytes_of(other));
  update(3000);
  EXPECT_TRUE(read({0, kRows}) == other);
}

TEST_P(RowHistoryTest, AThreadCanReadItOnceWhileRowsChange) {
  const Floats before = values(live_);
  Floats found;
  std::jthread reader([&] {
    for (int64_t first = 0; first < kRows; first += 1000) {
      const Range rows{first, std::min(first + 1000, kRows)};
      std::ranges::copy(read(rows), std::back_inserter(found));
      history_.forget_before(rows.end);
    }
  });
  for (int step = 0; step < 200; ++step) update(500);
  reader.join();
  EXPECT_TRUE(found == before);
}

}  // namespace lockstep::job
