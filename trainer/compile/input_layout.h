#pragma once

#include <vector>

#include "trainer/compile/tracking.h"
#include "trainer/tensor/spec.h"

namespace lockstep::compile {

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
