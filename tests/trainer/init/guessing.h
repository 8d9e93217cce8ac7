#pragma once

#include <google/protobuf/text_format.h>

#include <functional>

#include "base/local_files.h"
#include "base/text.h"
#include "tests/support/checks.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/summary.h"
#include "trainer/init/config_text.h"
#include "trainer/init/propose.h"

namespace lockstep::init {

using config::Task;

/// `top`, and then a line for each row.
inline std::string lines_of(std::string top, int rows, const std::function<std::string(int)>& row) {
  for (int i = 0; i < rows; ++i) top += row(i) + '\n';
  return top;
}

/// Text that differs in every row.
inline std::string sentence(int row) { return fmt::format("note {} about item {}", row, row % 7); }
inline std::string yes_or_no(int row) { return row % 2 == 0 ? "yes" : "no"; }

/// What init made of some data, whose config the trainer has read all of that data with.
struct Guess {
  config::Job job;
  /// The notes, one on each line.
  std::string notes;
  std::string text;
  data::Summary summary;

  const config::Data& data() const { return job.data(); }
  Task task() const { return config::task_of(job); }
  /// Such as "numbers: age, height".
  std::vector<std::string> features() const {
    std::vector<std::string> described;
    for (const config::Feature& feature : data().feature()) {
      described.push_back(feature.name() + ": " + join(data::columns_of(feature)));
    }
    return described;
  }
};

/// A request with some fields of `data`, as a config has them.
inline Request given(const std::string& fields) {
  Request request;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(fields, &request.data));
  return request;
}

inline Guess guess_at(const std::string& path, Request request = {}) {
  request.data.set_train(path);
  const Proposal proposal = propose(request);
  Guess result{.job = proposal.job, .text = config_text(proposal)};
  for (const Note& note : proposal.notes) result.notes += note.in_full() + '\n';
  std::vector<std::string> warnings;
  const config::LoadedJob loaded = config::parse_job(result.text, "job.pbtxt");
  result.summary = data::summarize(loaded, {}, warnings);
  data::check_vocabularies(loaded, result.summary);
  return result;
}

inline Guess guess(const std::string& name, std::string_view content, const Request& request = {}) {
  const TemporaryDirectory scratch;
  return guess_at(write_file(scratch / name, content), request);
}

inline std::string refusal(const std::string& name, std::string_view content,
                           const Request& request = {}) {
  const TemporaryDirectory scratch;
  Request named = request;
  named.data.set_train(write_file(scratch / name, content));
  return error_of([&] { propose(named); });
}

}  // namespace lockstep::init
