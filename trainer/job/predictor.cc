#include "trainer/job/predictor.h"

#include <algorithm>

#include "base/progress.h"
#include "trainer/job/batch_cutter.h"
#include "trainer/job/carried_state.h"

namespace lockstep::job {

void Predictor::for_each_window(
    std::span<const data::TokenRun> runs, int64_t vocabulary,
    const std::function<void(const data::Batch&, const Tensor& logits)>& visit) const {
  const int64_t tokens = std::min(kEvaluationTokens, most_output_rows(vocabulary));
  CarriedState carried(std::ssize(runs), carried_widths, device);
  for (int64_t first = 0, window = 0;; first += window) {
    // Far into a long run, the short ones beside it no longer get a share of the window.
    constexpr int64_t kLongRun = 4096;
    const int64_t sharers = std::ranges::count_if(runs, [&](const data::TokenRun& run) {
      return first < kLongRun || std::ssize(run.tokens) > first;
    });
    window = std::max<int64_t>(tokens / std::max<int64_t>(sharers, 1), 1);
    std::vector<data::TokenRun> parts;
    for (const data::TokenRun& run : runs) parts.push_back(run.part({first, first + window}));
    const data::Batch batch = data::batch_of_runs(parts, device);
    if (batch.labels.rows() == 0) return;
    const Tensors outputs = function(carried.inputs_for(batch, 0));
    carried.keep(std::span(outputs).subspan(1), 0);
    carried.advance();
    visit(batch, outputs[0]);
    progress::note_work();
  }
}

}  // namespace lockstep::job
