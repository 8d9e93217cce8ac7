#pragma once

#include <cstdint>
#include <vector>

#include "trainer/init/propose.h"

namespace lockstep::init {

/// If some classes are far rarer than others, weights them, or says why not. `rows` has a count for
/// each class, and the job has its features.
void weigh_rare_classes(std::vector<int64_t> rows, Proposal& proposal);

}  // namespace lockstep::init
