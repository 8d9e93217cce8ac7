#pragma once

#include "trainer/init/propose.h"

namespace lockstep::init {

/// Adds the layers, optimizer, epochs and batch size that suit the job's features and loss. Its
/// validation rows must be settled.
void add_network(int64_t rows, Proposal& proposal);

/// For the features of `add_user_and_item`.
void add_two_towers(int64_t rows, Proposal& proposal);

void add_tagging_network(int64_t sentences, Proposal& proposal);

/// The same for a language model of so many tokens.
void add_language_network(int64_t tokens, Proposal& proposal);

}  // namespace lockstep::init
