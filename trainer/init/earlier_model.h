#pragma once

#include <string>

#include "checkpoint/manifest.pb.h"
#include "trainer/init/columns.h"
#include "trainer/init/layout.h"

namespace lockstep::init {

/// The parts of a proposal that differ when it starts from the weights of `model.init_from`. What
/// the model's weights mean is kept, and how the new file is read is guessed afresh. The methods
/// come in the order of a proposal's steps, and none overrules the user.
class EarlierModel {
 public:
  /// Throws an InputError unless `path` is a model, a run or a checkpoint.
  explicit EarlierModel(std::string path);

  /// Unless new labels may change it, as from binary to classes.
  void keep_task(Request& request) const;
  /// Those of the label and the weights, where the new file has them.
  void keep_columns(const Layout& layout, Request& request, Proposal& proposal) const;
  /// How labels are spelt and weighted, and which is the positive one.
  void keep_label_settings(const Column& label, Proposal& proposal) const;
  /// Replaces the network and the training of a finished proposal, and its choice of held-out rows.
  void take_over(const Layout& layout, Proposal& proposal) const;

 private:
  void take_features(const Layout& layout, Proposal& proposal) const;
  void take_holdout(Proposal& proposal) const;

  std::string path_;
  checkpoint::Manifest manifest_;
  const config::Job& job_ = manifest_.config();
};

}  // namespace lockstep::init
