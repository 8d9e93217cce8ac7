#pragma once

#include "config/task.h"
#include "trainer/data/summary.h"
#include "trainer/kernels/gemm.h"
#include "trainer/tensor/tensor.h"

namespace lockstep::job {

Precision precision_of(const config::Train& settings);

/// How many labels or tokens a model chooses among. 0 for regression.
int64_t class_count(config::Task task, const data::Summary& summary);

/// How many values the loss needs for each label.
int64_t output_width(config::Task task, const data::Summary& summary);

/// The loss of each row of labels, neither summed nor averaged. `weights` are those of a batch, and
/// may be undefined.
Tensor losses_of(config::Task task, const Tensor& output, const Tensor& labels,
                 const Tensor& weights = {});

/// What a row with a label that training lacks is charged: the loss of a probability of one in the
/// training rows and this one.
double loss_of_unknown_label(const data::Summary& summary);

/// What a word outside a language model's vocabulary is charged on top of the loss of <unk>, whose
/// probability it shares with all other such words.
double added_loss_of_unknown_word(const data::Summary& summary);

}  // namespace lockstep::job
