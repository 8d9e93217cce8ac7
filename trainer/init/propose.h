#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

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

/// A comment on one field of a proposed job. Users' text in it has been through `quote`.
struct Note {
  enum class Level {
    /// For the config alone.
    kDetail,
    /// For stderr too.
    kGuess,
    kWarning,
  };
  Level level;
  /// Such as "data.feature[1]". The field must be set.
  std::string path;
  std::string text;
  /// A sentence that quotes cells. It is for stderr alone, since configs get passed around.
  std::string evidence;

  std::string in_full() const { return evidence.empty() ? text : text + ' ' + evidence; }
};

/// A job, and why it is as it is.
struct Proposal {
  config::Job job;
  std::vector<Note> notes;

  void explain(std::string path, std::string text) {
    notes.push_back({Note::Level::kDetail, std::move(path), std::move(text)});
  }
  void tell(std::string path, std::string text, std::string evidence = "") {
    notes.push_back({Note::Level::kGuess, std::move(path), std::move(text), std::move(evidence)});
  }
  void warn(std::string path, std::string text, std::string evidence = "") {
    notes.push_back({Note::Level::kWarning, std::move(path), std::move(text), std::move(evidence)});
  }
};

/// Looks at the data, and makes a job of it. Throws an InputError if it cannot be trained on.
Proposal propose(const Request& request);

}  // namespace lockstep::init
