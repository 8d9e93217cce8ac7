#pragma once

#include <string>

#include "trainer/init/profile.h"

namespace lockstep::init {

/// What a model can make of a column.
struct Role {
  enum class Kind {
    kText,
    /// One or more ids.
    kCategory,
    kNumber,
    /// A number whose largest values dwarf the usual ones.
    kLongTail,
    /// A list of numbers that is as long in every row.
    kVector,
    kLeftOut,
  };
  Kind kind;
  /// For kLeftOut: why, as a phrase that suits any number of columns.
  std::string reason;
  /// For a category that is a list within one cell.
  std::string separator;
  /// A doubt that the user should hear of, which the column's example bears out.
  std::string warning;
};

/// `sample_scale` is Sample::scale. In SLOTS, whole numbers are ids.
Role role_of(const Profile& column, double sample_scale, config::Data::Format format);

}  // namespace lockstep::init
