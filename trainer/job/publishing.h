#pragma once

#include <optional>
#include <string>

#include "checkpoint/manifest.h"
#include "checkpoint/reader.h"
#include "trainer/nn/state.h"

// How a run's model/ comes to be written, without the loss of a better one.

namespace lockstep::job {

struct FinalModel {
  checkpoint::Manifest manifest;
  nn::State weights;
  checkpoint::Attachments attachments;
};

/// Whether `path` is a sound model with the weights and metrics that `manifest` describes.
bool is_published(FileSystem& files, const std::string& path, const checkpoint::Manifest& manifest);

/// Writes the model of a run that has finished. One that is already at `path` is kept as
/// <path>.previous, unless the new one scores at least as well on the same rows.
void publish(FileSystem& files, const std::string& path, const FinalModel& model);

/// Writes what a diverged run has left, unless a model is there that it is not known to beat.
/// Returns the step of the weights that `path` then holds.
int64_t publish_salvage(FileSystem& files, const std::string& path, const FinalModel& model);

}  // namespace lockstep::job
