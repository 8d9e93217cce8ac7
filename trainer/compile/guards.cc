#include "trainer/compile/guards.h"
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

namespace {

template <class T>
size_t position_in(const std::vector<T>& items, const T& item) {
  return std::ranges::find(items, item) - items.begin();
}

template <class T>
void add_once(std::vector<T>& items, const T& item) {
  if (position_in(items, item) == items.size()) items.push_back(item);
}

}  // namespace

InputLayout::InputLayout(Specs specs) : specs_(std::move(specs)) {
  for (const Spec& spec : specs_) {
    for (const Offsets& level : spec.levels) {
      add_once(levels_, level);
      add_once(extents_, level.sequences());
    }
    if (spec.rows.is_varying()) add_once(extents_, spec.rows);
  }
}

size_t InputLayout::index_of(const Extent& extent) const { return position_in(extents_, extent); }

size_t InputLayout::index_of(const Offsets& level) const { return position_in(levels_, level); }

std::vector<int64_t> InputLayout::capacities() const {
  std::vector<int64_t> capacities;
  for (const Extent& extent : extents_) capacities.push_back(extent.capacity());
  return capacities;
}

InputSignatures InputLayout::signatures() const {
  InputSignatures signatures;
  for (const Spec& spec : specs_) {
    std::string text =
        fmt::format("{}[{}{}", to_string(spec.dtype), spec.rows.is_varying() ? "n" : "",
                    spec.rows.is_varying() ? index_of(spec.rows) : spec.rows.capacity());
    for (const int64_t dimension : spec.row_shape) text += fmt::format(", {}", dimension);
    text += fmt::format("] on {}", to_string(spec.device));
    for (const Offsets& level : spec.levels) {
      text += fmt::format(", offsets {} from n{}", index_of(level), index_of(level.sequences()));
    }
    signatures.push_back(std::move(text));
  }
  return signatures;
}

Specs InputLayout::mirror(const std::vector<int64_t>& capacities) const {
  std::vector<Extent> extents;
  for (const int64_t capacity : capacities)
    extents.push_back(Extent::up_to(capacity, specs_[0].device));
  std::vector<Offsets> levels;
  for (const Offsets& level : levels_) {
    levels.emplace_back(extents[index_of(level.sequences())], extents[index_of(level.items())],
                        specs_[0].device);
  }
  Specs mirrored = specs_;
  for (Spec& spec : mirrored) {
    if (spec.rows.is_varying()) spec.rows = extents[index_of(spec.rows)];
    for (Offsets& level : spec.levels) level = levels[index_of(level)];
  }
  return mirrored;
}

Spec InputLayout::translate(Spec spec, const InputLayout& other) const {
  if (const size_t index = index_of(spec.rows); index < extents_.size())
    spec.rows = other.extents_[index];
  for (Offsets& level : spec.levels) {
    if (const size_t index = index_of(level); index < levels_.size()) level = other.levels_[index];
  }
  return spec;
}

void InputLayout::copy_counts_from(const InputLayout& other) const {
  for (size_t i = 0; i < levels_.size(); ++i) levels_[i].assign(other.levels_[i].on_host());
  for (size_t i = 0; i < extents_.size(); ++i) {
    const auto sets_it = [&](const Offsets& level) {
      return level.sequences() == extents_[i] || level.items() == extents_[i];
    };
    if (std::ranges::none_of(levels_, sets_it)) extents_[i].copy_count_from(other.extents_[i]);
  }
  // A CUDA graph asks for nothing, so they go to the GPU now.
  for (const Offsets& level : levels_) level.for_kernel();
  for (const Extent& extent : extents_) extent.for_kernel();
}

}  // namespace lockstep::compile
