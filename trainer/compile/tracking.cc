#include "trainer/compile/tracking.h"

#include <algorithm>
#include <array>
#include <utility>

namespace lockstep::compile {
namespace {

thread_local Tracker* thread_tracker = nullptr;

}  // namespace

std::string_view to_string(TrackedVariable::Kind kind) {
  constexpr std::array kNames = {"input",  "parameter", "buffer",
                                 "scalar", "attribute", "container"};
  return kNames.at(static_cast<size_t>(kind));
}

std::optional<std::string> first_failure(const Guards& guards, const InputSignatures& inputs) {
  for (const auto& [kind, source, fetch, traced] : guards) {
    const std::string now = fetch(inputs);
    if (now != traced)
      return fmt::format("{} {} was {} and is now {}", to_string(kind), source, traced, now);
  }
  return std::nullopt;
}

Tracker::Tracker(InputSignatures inputs)
    : outer_(std::exchange(thread_tracker, this)), inputs_(std::move(inputs)) {}

Tracker::~Tracker() { thread_tracker = outer_; }

Tracker* Tracker::current() { return thread_tracker; }

void Tracker::track(const void* identity, TrackedVariable variable) {
  std::pair key(identity, variable.source);
  if (std::ranges::count(seen_, key) != 0) return;
  seen_.push_back(std::move(key));
  variable.traced = variable.fetch(inputs_);
  guards_.push_back(std::move(variable));
}

}  // namespace lockstep::compile
