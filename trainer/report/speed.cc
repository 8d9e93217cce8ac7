#include "trainer/report/speed.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/clock.h"
#include "base/text.h"
#include "config/transformer.h"
#include "trainer/kernels/parallel.h"
#include "trainer/model/objective.h"
#include "trainer/report/job_summary.h"

namespace lockstep::job {

Work& Work::operator+=(const Work& more) {
  items += more.items;
  flops += more.flops;
  return *this;
}

WorkCounter::WorkCounter(const config::Job& job, int64_t output_width) {
  double width = 0;
  for (const int layer : config::transformer_layers(job.model())) {
    const config::Transformer shape = config::with_defaults(job.model().layer(layer).transformer());
    const bool is_llama = shape.architecture() == config::Transformer::LLAMA;
    width = shape.width();
    const double queries = is_llama ? 1.0 * shape.heads() * shape.head_size() : width;
    const double keys = is_llama ? 1.0 * shape.kv_heads() * shape.head_size() : width;
    const double weights =
        width * (2 * queries + 2 * keys + (is_llama ? 3.0 : 2.0) * shape.mlp_width());
    const int feature = config::feature_read_by(job, layer);
    stacks_.push_back({feature, std::ranges::count(stacks_, feature, &Stack::feature) > 0,
                       6 * weights * shape.layers(), 12 * queries * shape.layers()});
  }
  if (stacks_.empty() || !job.data().has_next_token()) return;
  window_ = job.data().next_token().window();
  stacks_.back().flops_per_token += 6 * width * static_cast<double>(output_width);
}

void WorkCounter::add_lane(const data::Batch& batch) {
  if (stacks_.empty() || batch.examples() == 0) return;
  labels_ += batch.examples();
  for (const Stack& stack : stacks_) {
    const auto tokens = static_cast<double>(batch.features[stack.feature].rows());
    const double length = window_ > 0 ? window_ : tokens / static_cast<double>(batch.examples());
    lanes_ += {stack.shares_tokens ? 0 : tokens,
               tokens * (stack.flops_per_token + length * stack.flops_per_pair)};
  }
}

Work WorkCounter::end_step(int64_t labels) {
  if (stacks_.empty()) return {static_cast<double>(labels)};
  const Work mine = std::exchange(lanes_, {});
  const int64_t my_labels = std::max<int64_t>(std::exchange(labels_, 0), 1);
  const double scale = static_cast<double>(labels) / static_cast<double>(my_labels);
  return {window_ > 0 ? static_cast<double>(labels) : mine.items * scale, mine.flops * scale};
}

std::optional<double> peak_flops_of_gpu(std::string_view model, Precision precision) {
  struct Card {
    /// Words of its name. The first card whose words are all there is the one.
    std::string_view words;
    /// In the order of Precision.
    std::array<double, 3> teraflops;
  };
  constexpr auto kCards = std::to_array<Card>({{"B200", {75, 1100, 2250}},
                                               {"GH200", {67, 494.5, 989.5}},
                                               {"H200 NVL", {60, 417.5, 835.5}},
                                               {"H200", {67, 494.5, 989.5}},
                                               {"H100 NVL", {60, 417.5, 835.5}},
                                               {"H100 PCIe", {51, 378, 756.5}},
                                               {"H100", {67, 494.5, 989.5}},
                                               {"A100", {19.5, 156, 312}},
                                               {"A40", {37.4, 74.8, 149.7}},
                                               {"A10", {31.2, 62.5, 125}},
                                               {"L40S", {91.6, 183, 362}},
                                               {"L4", {30.3, 60, 121}}});
  std::string name(model);
  std::ranges::replace(name, '-', ' ');
  const std::vector<std::string> words = split_list(name, ' ');
  const auto has = [&](const std::string& word) { return std::ranges::count(words, word) > 0; };
  if (has("MIG")) return std::nullopt;
  for (const Card& card : kCards) {
    if (std::ranges::all_of(split_list(card.words, ' '), has))
      return 1e12 * card.teraflops.at(static_cast<size_t>(precision));
  }
  return std::nullopt;
}

namespace {

/// The best of many short runs, so that one which another program interrupts does not count.
double peak_flops_of_a_thread(Precision precision) {
  constexpr int64_t kSide = 384;
  constexpr double kSeconds = 0.02;
  const std::vector<float> operand(kSide * kSide, 1);  // As BF16, ones and zeros.
  std::vector<float> result(kSide * kSide);
  const MatrixView matrix{operand.data(), kSide};
  const Gemm product{.m = kSide,
                     .n = kSide,
                     .k = kSide,
                     .a = matrix,
                     .b = matrix,
                     .c = result.data(),
                     .c_stride = kSide,
                     .precision = precision};
  const int threads = cpu::thread_count();
  cpu::set_thread_count(1);
  cpu::gemm(product);  // The first call generates code.
  double shortest = HUGE_VAL;
  const Stopwatch all;
  do {
    const Stopwatch one;
    cpu::gemm(product);
    shortest = std::min(shortest, one.seconds());
  } while (all.seconds() < kSeconds);
  cpu::set_thread_count(threads);
  return 2.0 * kSide * kSide * kSide / shortest;
}

}  // namespace

SpeedGauge::SpeedGauge(const config::Job& job, Device device, std::string_view device_kind,
                       int ranks)
    : is_of_transformer_(!config::transformer_layers(job.model()).empty()),
      unit_(is_of_transformer_ ? "tokens" : unit_of(job)) {
  if (!is_of_transformer_) return;
  const Precision precision = precision_of(job.train());
  peak_flops_ = device == Device::kCpu ? cpu::thread_count() * peak_flops_of_a_thread(precision)
                                       : peak_flops_of_gpu(device_kind, precision);
  if (peak_flops_) *peak_flops_ *= ranks;
}

Speed SpeedGauge::speed_of(const Work& work, double seconds) const {
  Speed speed{work.items / seconds};
  if (peak_flops_) speed.mfu = work.flops / seconds / *peak_flops_;
  return speed;
}

}  // namespace lockstep::job
