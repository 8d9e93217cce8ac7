#pragma once

#include <string>
#include <vector>

#include "config/job.pb.h"

namespace lockstep::init {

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

}  // namespace lockstep::init
