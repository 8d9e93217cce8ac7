#pragma once

#include <vector>

#include "trainer/init/columns.h"

namespace lockstep::init {

/// Adds features for the columns, which are without the label, and says which are left out and why.
/// Throws an InputError if all are. `scale` is that of their sample.
void add_features(const std::vector<Column>& columns, double scale, Proposal& proposal);

/// The same for columns of which `are_ratings` holds: the features `user` and `item`.
void add_user_and_item(const std::vector<Column>& columns, double scale, Proposal& proposal);

/// The same for the column of LIBSVM's pairs.
void add_pairs(const Column& pairs, double scale, Proposal& proposal);

/// Adds character n-grams to a job of text alone, unless it has so much that they would be slow.
void add_char_ngrams(const std::vector<Column>& columns, double scale, Proposal& proposal);

/// The feature of a tagger.
void add_words_to_tag(const Column& words, double scale, Proposal& proposal);

/// Makes the job a language model of the column with most text. Returns about how many tokens it
/// has.
int64_t add_token_stream(const std::vector<Column>& columns, double scale, Proposal& proposal);

}  // namespace lockstep::init
