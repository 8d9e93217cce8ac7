#pragma once

#include <fmt/core.h>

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
  /// A Hugging Face folder to fine-tune.
  std::optional<std::string> pretrained;
  /// A model of ours to start from.
  std::optional<std::string> init_from;
  /// For a language model.
  std::optional<int32_t> min_count;
  /// Of a larger input, only so many stored bytes are read.
  uint64_t most_bytes = uint64_t{32} << 20;
};

/// A comment on one field of a proposed job. Users' text in it has been through `quote`.
struct Note {
  /// A detail is for the config alone, and the others are for stderr too.
  enum class Level { kDetail, kGuess, kWarning };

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

  Note& tell(std::string path, std::string text) {
    return notes.emplace_back(Note::Level::kGuess, std::move(path), std::move(text));
  }
  template <class... Args>
  Note& tell(std::string path, fmt::format_string<const Args&...> format, const Args&... args)
    requires(sizeof...(Args) > 0)
  {
    return tell(std::move(path), fmt::format(format, args...));
  }
  void explain(std::string path, std::string text) {
    tell(std::move(path), std::move(text)).level = Note::Level::kDetail;
  }
  void warn(std::string path, std::string text, std::string evidence = "") {
    notes.emplace_back(Note::Level::kWarning, std::move(path), std::move(text),
                       std::move(evidence));
  }
};

/// Looks at the data, and makes a job of it. Throws an InputError if it cannot be trained on.
Proposal propose(Request request);

}  // namespace lockstep::init
