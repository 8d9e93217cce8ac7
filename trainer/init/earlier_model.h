#pragma once

#include <string>

#include "trainer/init/propose.h"

namespace lockstep::init {

/// The parts of a proposal that differ when it starts from the weights of `model.init_from`.
class EarlierModel {
 public:
  /// Throws an InputError unless `path` is a model, a run or a checkpoint.
  explicit EarlierModel(std::string path);

  /// Fills in what the request leaves open and must stay as it was: the label, and some tasks.
  void complete(Request& request) const;

  /// Replaces the features, layers and optimizer of a finished proposal by this model's.
  void take_over(Proposal& proposal) const;

 private:
  std::string path_;
  config::Job job_;
};

}  // namespace lockstep::init
