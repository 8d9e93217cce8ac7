#pragma once

#include <cstdint>
#include <vector>

#include "trainer/init/propose.h"

namespace lockstep::init {

/// If some classes are far rarer than others, weights them, or says why not. `rows` has a count for
/// each class, and the job has its features.
void weigh_rare_classes(std::vector<int64_t> rows, Proposal& proposal);

/// Whether there are many classes, of which most have few rows. Each count stands for `scale` rows.
bool has_few_rows_for_classes(std::vector<int64_t> rows, double scale);

}  // namespace lockstep::init
