#include "trainer/ops/time_steps.h"

#include <algorithm>

namespace lockstep {

TimeSteps::TimeSteps(Stream& stream, const Tensor& ragged, bool reverse)
    : rows_(stream.scratch<int32_t>(ragged.spec().rows.capacity())) {
  const std::vector<int32_t>& starts = ragged.spec().lod.back().on_host();
  std::vector<std::pair<int32_t, int32_t>> sequences;  // Minus the length, and the first row.
  for (size_t i = 0; i + 1 < starts.size(); ++i)
    sequences.emplace_back(starts[i] - starts[i + 1], starts[i]);
  std::ranges::sort(sequences);

  std::vector<int32_t> rows;
  for (int32_t time = 0; std::ssize(rows) < starts.back(); ++time) {
    Step step{.first = std::ssize(rows)};
    for (const auto& [minus_length, first_row] : sequences) {
      if (time >= -minus_length) break;
      rows.push_back(first_row + (reverse ? -minus_length - 1 - time : time));
    }
    step.count = std::ssize(rows) - step.first;
    if (!steps_.empty()) {
      step.first_before = steps_.back().first;
      steps_.back().count_after = step.count;
    }
    steps_.push_back(step);
  }
  copy_bytes(stream.device(), rows_, rows.data(), rows.size() * sizeof(int32_t));
}

}  // namespace lockstep
