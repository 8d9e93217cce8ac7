#include "trainer/ops/rnn/time_steps.h"

#include <algorithm>
#include <numeric>

namespace lockstep {

TimeSteps::TimeSteps(Stream& stream, const Tensor& ragged, bool reverse)
    : rows_(stream.scratch<int32_t>(ragged.spec().rows.capacity())),
      sequences_(stream.scratch<int32_t>(ragged.spec().levels.back().sequences().capacity())) {
  const std::vector<int32_t>& starts = ragged.spec().levels.back().on_host();
  const auto length_of = [&](int32_t sequence) { return starts[sequence + 1] - starts[sequence]; };
  std::vector<int32_t> sequences(starts.size() - 1);
  std::iota(sequences.begin(), sequences.end(), 0);
  std::ranges::sort(sequences, {}, [&](int32_t i) { return std::pair{-length_of(i), i}; });

  std::vector<int32_t> rows;
  for (int32_t time = 0; std::ssize(rows) < starts.back(); ++time) {
    Step step{.time = time, .first = std::ssize(rows)};
    for (const int32_t sequence : sequences) {
      if (time >= length_of(sequence)) break;
      rows.push_back(reverse ? starts[sequence + 1] - 1 - time : starts[sequence] + time);
    }
    step.count = std::ssize(rows) - step.first;
    if (!steps_.empty()) steps_.back().count_after = step.count;
    steps_.push_back(step);
  }
  copy_bytes(stream.device(), rows_, rows.data(), rows.size() * sizeof(int32_t));
  copy_bytes(stream.device(), sequences_, sequences.data(), sequences.size() * sizeof(int32_t));
}

}  // namespace lockstep
