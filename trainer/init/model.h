#pragma once

#include <cstdint>

#include "trainer/init/columns.h"
#include "trainer/init/propose.h"
#include "trainer/init/sample.h"

namespace lockstep::init {

/// Adds the layers and the optimizer that suit the job's features and loss.
void add_network(const Profile& label, int64_t rows, Proposal& proposal);

/// The same for a language model of so many tokens.
void add_language_network(int64_t tokens, Proposal& proposal);

/// Sets `data.valid_fraction`, unless there are too few rows to spare one, or `data.valid` is set.
void hold_out_rows(const Rehearsal& found, Proposal& proposal);

/// These set the epochs and the batch size, for a job whose validation rows are settled.
void pace_by_rows(int64_t rows, Proposal& proposal);
void pace_by_tokens(int64_t tokens, Proposal& proposal);

}  // namespace lockstep::init
