#pragma once

#include <optional>
#include <vector>

#include "trainer/init/columns.h"

namespace lockstep::init {

/// Indices of columns.
struct TaggedWords {
  size_t words = 0;
  size_t tags = 0;
};

/// Empty if the job is not one of tagging. Throws an InputError if it must be, and cannot.
std::optional<TaggedWords> find_tagged_words(const std::vector<Column>& columns,
                                             const Request& request, const config::Data& settings);

}  // namespace lockstep::init
