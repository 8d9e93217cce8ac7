#pragma once

#include <string>

#include "checkpoint/reader.h"

namespace lockstep::data {

/// What `model.init_from` names.
struct SourceModel {
  /// Throws an InputError unless `path` is a model, a checkpoint or a run that has a config.
  static SourceModel open(const std::string& path);

  /// Has the weights that `ckpt export` would give.
  checkpoint::Reader stored;
  /// Of those weights. It has `trained_rows` if a checkpoint of their run is at hand.
  checkpoint::Manifest manifest;
};

}  // namespace lockstep::data
