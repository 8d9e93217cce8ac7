#pragma once

#include <string>
#include <vector>

#include "checkpoint/manifest.h"
#include "trainer/data/formats/row_parser.h"
#include "trainer/data/schema.h"
#include "trainer/data/summary.h"

namespace lockstep::job {

/// A file, a glob, or "-" for stdin.
struct InputFile {
  std::string path;
  /// Such as "data.delimiter=;", where it is to be read otherwise than the training file was.
  std::vector<std::string> overrides;
};

/// How a trained model's input is read: as the user says, or else as the input itself shows, or
/// else as the training file was.
class InputLayout {
 public:
  /// `model` must outlive it. Throws an InputError for an override that is not about reading.
  InputLayout(const checkpoint::Manifest& model, InputFile input, data::Labels labels);

  /// The model's own settings, but for how this input is read.
  const config::Job& job() const { return job_; }

  /// Settles what depends on the first lines, and takes none of them. Throws an InputError if they
  /// can be read in two ways.
  void adapt(data::Request& request, data::LineReader& lines);

  /// Whether the input may have the other decimal mark, so that 1.234 cannot be read.
  bool doubts_decimal_mark() const { return doubts_decimal_mark_; }

  /// To append to a reader's error: the setting that the model's own data would have been read
  /// with. May be empty.
  std::string advice_on(std::string_view error, bool has_begun) const;

 private:
  void apply_overrides(data::Labels labels);
  bool is_given(std::string_view path) const;
  config::Data::Format choose_format(data::LineReader& lines) const;
  bool starts_with_header(data::LineReader& lines) const;
  bool lines_have_labels(data::LineReader& lines) const;
  void doubt_decimal_mark(data::LineReader& lines);

  const data::Summary& summary_;
  const config::Data& trained_;
  InputFile input_;
  /// Whether all its parts are files of `data.train`, and whether of that or `data.valid`.
  bool is_training_file_;
  bool is_own_file_;
  config::Job job_;
  bool doubts_decimal_mark_ = false;
};

}  // namespace lockstep::job
