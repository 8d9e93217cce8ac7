#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "config/job.pb.h"
#include "config/task.h"

namespace lockstep::init {

/// What the user asked for. Whatever is left open is guessed.
struct Request {
  /// `train`, and any settings for reading it.
  config::Data data;
  std::optional<std::string> label;
  std::optional<config::Task> task;
  /// For a language model.
  std::optional<int32_t> min_count;
  /// Of a larger input, only so many stored bytes are read.
  uint64_t most_bytes = uint64_t{32} << 20;
};

}  // namespace lockstep::init
