#pragma once

#include <fmt/core.h>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>
#include "trainer/tensor/tensor.h"

namespace lockstep::compile {

/// What a guard can see of a call's inputs: one description for each.
using InputSignatures = std::vector<std::string>;

/// Something that entered a trace. The graph is valid for as long as all of these, fetched again,
/// read the same as they did then.
struct TrackedVariable {
  enum class Kind { kInput, kParameter, kBuffer, kScalar, kAttribute, kContainer };

  Kind kind = Kind::kScalar;
  /// Where it comes from, such as "dropout_0.rate" or "inputs[1]".
  std::string source;
  /// Fetches it again, and describes all of it that the graph depends on.
  std::function<std::string(const InputSignatures&)> fetch;
  /// What `fetch` gave while tracing.
  std::string traced;
};

std::string_view to_string(TrackedVariable::Kind kind);

using Guards = std::vector<TrackedVariable>;

/// Such as "attribute dropout_0.rate was 0.5 and is now 0.25". Empty if all guards hold.
std::optional<std::string> first_failure(const Guards& guards, const InputSignatures& inputs);

/// Collects what this thread reads while it lives.
class Tracker {
 public:
  explicit Tracker(InputSignatures inputs);
  Tracker(const Tracker&) = delete;
  Tracker& operator=(const Tracker&) = delete;
  ~Tracker();

  /// Null unless this thread is tracing.
  static Tracker* current();

  /// `identity` tells variables apart. Only the first read of each counts, since a guard is checked
  /// before the call begins.
  void track(const void* identity, TrackedVariable variable);
  const Guards& guards() const { return guards_; }

 private:
  Tracker* outer_;
  InputSignatures inputs_;
  std::vector<std::pair<const void*, std::string>> seen_;
  Guards guards_;
};

/// A setting that may change after it has been traced. C++ cannot see the read of a plain member,
/// so such a setting is an Attr, whose `get` leaves a guard; every other setting must be const.
/// T is anything that fmt can print. A copy is a separate setting.
template <class T>
class Attr {
 public:
  /// A scalar that a compiled function reads.
  Attr(std::string name, T value)
      : cell_(std::make_shared<Cell>(
            Cell{TrackedVariable::Kind::kScalar, std::move(name), std::move(value)})) {}
  /// An attribute of the layer named `owner`.
  Attr(const std::string& owner, const std::string& name, T value,
       TrackedVariable::Kind kind = TrackedVariable::Kind::kAttribute)
      : Attr(owner + "." + name, std::move(value)) {
    cell_->kind = kind;
  }
  Attr(const Attr& other) : cell_(std::make_shared<Cell>(*other.cell_)) {}
  Attr& operator=(const Attr&) = delete;

  const T& get() const {
    if (Tracker* tracker = Tracker::current()) {
      tracker->track(cell_.get(), {cell_->kind, cell_->source, [cell = cell_](auto& /*inputs*/) {
                                     return fmt::format("{}", cell->value);
                                   }});
    }
    return cell_->value;
  }

  /// A replay would not repeat this, so a function that calls it runs eagerly.
  void set(T value) {
    if (first_visible_id() != 0) refuse_while_tracing("a change to " + cell_->source);
    cell_->value = std::move(value);
  }

 private:
  struct Cell {
    TrackedVariable::Kind kind;
    std::string source;
    T value;
  };

  std::shared_ptr<Cell> cell_;
};

/// The varying extents and offsets among a list of specs, each once, in order of appearance. A
/// graph depends on which inputs share these, and not on their counts.
class InputLayout {
 public:
  explicit InputLayout(Specs specs);

  const std::vector<Extent>& extents() const { return extents_; }
  const std::vector<Offsets>& levels() const { return levels_; }
  size_t index_of(const Extent& extent) const;
  size_t index_of(const Offsets& level) const;
  std::vector<int64_t> capacities() const;

  /// Such as "I32[n1] on cpu, offsets 0 from n0". Equal lists mean that one graph serves both.
  InputSignatures signatures() const;

  /// Specs of the same structure, with extents and offsets of their own at these capacities.
  Specs mirror(const std::vector<int64_t>& capacities) const;

  /// `spec`, with those of its extents and offsets that are this layout's replaced by `other`'s.
  Spec translate(Spec spec, const InputLayout& other) const;

  /// Takes on the counts and offsets of `other`, which has the same signatures.
  void copy_counts_from(const InputLayout& other) const;

 private:
  Specs specs_;
  std::vector<Extent> extents_;
  std::vector<Offsets> levels_;
};

}  // namespace lockstep::compile
