#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trainer/init/columns.h"

// Columns whose cells are lists of labels: several for a row, or a tag for each word.

namespace lockstep::init {

/// A column's cells as lists.
struct Items {
  /// A cell that is no list is split at `mark`.
  Items(const Column& column, char mark);

  bool vary_in_length() const;

  std::vector<size_t> lengths;
  std::map<std::string, int64_t> counts;
  /// How many cells have one item, and how many have more.
  int64_t lone = 0;
  int64_t several = 0;
};

/// What is between the labels of a column that has several in some rows, which is "" if its cells
/// are lists already. Empty if it has none. If the user `is_sure` that it has, less evidence will
/// do.
std::optional<std::string> label_separator_of(const Column& column, bool is_sure);

/// Says what the trial read has found of the labels.
void describe_label_lists(const TrialRead& found, Proposal& proposal);

/// Nearly all of a row's targets are 0. This has the output layer start at their share, which would
/// otherwise take its first steps to learn.
void start_at_share_of_labels(const TrialRead& found, config::Job& job);

}  // namespace lockstep::init
