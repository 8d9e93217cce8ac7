#include "trainer/report/timeline.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "trainer/tensor/gpu_runtime.h"

namespace lockstep::job {

void Timeline::enter(std::string_view name) {
  open_.push_back({std::string(name), clock_.seconds()});
  if (device_ == Device::kCuda) gpu::push_range(open_.back().name.c_str());
}

void Timeline::leave() {
  if (device_ == Device::kCuda) gpu::pop_range_when_idle();
  Span span = std::move(open_.back());
  open_.pop_back();
  span.duration = clock_.seconds() - span.start;
  if (!open_.empty()) open_.back().inner_duration += span.duration;
  Total& total = totals_[span.name];
  ++total.calls;
  total.seconds += span.duration - span.inner_duration;
  if (events_.size() < kMostEvents) events_.push_back(std::move(span));
}

std::string Timeline::summary() const {
  std::vector<std::pair<std::string, Total>> rows(totals_.begin(), totals_.end());
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.seconds; });
  double all = 0;
  for (const auto& [name, total] : rows) all += total.seconds;
  std::string table = fmt::format("{:<28}{:>10}{:>12}{:>12}{:>8}", "op or span", "calls", "own ms",
                                  "us a call", "share");
  for (const auto& [name, total] : rows) {
    table += fmt::format(
        "\n{:<28}{:>10}{:>12.2f}{:>12.1f}{:>7.1f}%", name, total.calls, 1e3 * total.seconds,
        1e6 * total.seconds / static_cast<double>(total.calls), 100 * total.seconds / all);
  }
  return table;
}

std::string Timeline::chrome_trace(int rank) const {
  nlohmann::json events = nlohmann::json::array();
  for (const Span& span : events_) {
    events.push_back({{"name", span.name},
                      {"ph", "X"},
                      {"pid", rank},
                      {"tid", 0},
                      {"ts", 1e6 * span.start},
                      {"dur", 1e6 * span.duration}});
  }
  return nlohmann::json{{"traceEvents", events}}.dump(-1, ' ', false,
                                                      nlohmann::json::error_handler_t::replace);
}

}  // namespace lockstep::job
