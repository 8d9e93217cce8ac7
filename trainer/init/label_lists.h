#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trainer/init/columns.h"

// Columns whose cells are lists of labels: several for a row, or a tag for each word.

namespace lockstep::init {

/// What is between the labels of a column that has several in some rows, which is "" if its cells
/// are lists already. Empty if it has none. If the user `is_sure` that it has, less evidence will
/// do.
std::optional<std::string> label_separator_of(const Column& column, bool is_sure);

/// Indices of columns.
struct TaggedWords {
  size_t words = 0;
  size_t tags = 0;
};

/// Empty if the job is not one of tagging. Throws an InputError if it must be, and cannot.
std::optional<TaggedWords> find_tagged_words(const std::vector<Column>& columns,
                                             const Request& request, const config::Data& settings);

/// Says what the trial read has found of the labels.
void describe_label_lists(const TrialRead& found, Proposal& proposal);

/// Nearly all of a row's targets are 0. This has the output layer start at their share, which would
/// otherwise take its first steps to learn.
void start_at_share_of_labels(const TrialRead& found, config::Job& job);

}  // namespace lockstep::init
