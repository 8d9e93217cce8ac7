#pragma once

#include <vector>

#include "trainer/init/columns.h"

namespace lockstep::init {

/// Sets `data.label` and `model.loss`, to what was asked for or is likeliest, and returns the
/// label's index. Throws an InputError if there is no label that suits the task.
size_t choose_label(const std::vector<Column>& columns, const Request& request, Proposal& proposal);

/// Changes the roles that depend on the label, which every row must have. A column that restates it
/// is left out, unless that is all there is. Throws an InputError for one that predicts it and
/// cannot be read.
void weigh_against_label(size_t label, double scale, std::vector<Column>& columns,
                         Proposal& proposal);

/// The trial read has seen more labels than the sample had, so it has the last word on whether they
/// are two, and on which is the positive one. Returns how many rows each has.
std::vector<int64_t> settle_classes(const TrialRead& found, const Request& request,
                                    Proposal& proposal);

}  // namespace lockstep::init
