#pragma once

#include <vector>

#include "trainer/init/columns.h"
#include "trainer/init/propose.h"

namespace lockstep::init {

/// Adds features for all columns but the label, and says which are left out and why. Throws an
/// InputError if all are.
void add_features(const Sample& sample, const std::vector<Column>& columns, size_t label,
                  Proposal& proposal);

/// Makes the job a language model of one column. Returns about how many tokens that has.
int64_t add_token_stream(const Sample& sample, size_t column, Proposal& proposal);

}  // namespace lockstep::init
