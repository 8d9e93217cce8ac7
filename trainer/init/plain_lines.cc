#include "trainer/init/plain_lines.h"

#include <map>

#include "trainer/data/formats/words.h"
#include "trainer/init/sample.h"

namespace lockstep::init {
namespace {

using config::Data;

/// Labels are few, each starts many lines, and unlike "the" they hardly occur later in a line.
bool first_words_are_labels(const Request& request) {
  Data settings = request.data;
  settings.set_format(Data::TEXT);
  const Sample sample = take_sample(settings, {"text"}, request.most_bytes);
  std::map<std::string_view, int64_t> first_words;
  std::vector<std::string_view> rests;
  for (const data::Cell& cell : sample.columns[0].cells) {
    if (cell.empty()) continue;
    std::string_view line = cell[0];
    ++first_words[data::take_word(line)];
    rests.push_back(line);
  }
  int64_t later_words = 0;
  int64_t recurrences = 0;
  for (std::string_view rest : rests) {
    for (; !rest.empty(); ++later_words) {
      recurrences += first_words.contains(data::take_word(rest)) ? 1 : 0;
    }
  }
  return first_words.size() > 1 && 10 * std::ssize(first_words) <= sample.rows() &&
         50 * recurrences < later_words;
}

}  // namespace

Layout plain_lines_layout(const Request& request, Proposal& proposal) {
  Data& settings = *proposal.job.mutable_data();
  if (settings.format() == Data::LINES && request.task == config::Task::kNextToken) {
    throw InputError(
        "--task language_model reads whole lines, so it takes data.format=TEXT, not LINES");
  }
  const bool wants_label = request.label || settings.format() == Data::LINES ||
                           settings.has_label_from() || settings.has_label_pattern() ||
                           (request.task && request.task != config::Task::kNextToken);
  const bool has_parts = data::part_files(settings.train()).size() > 1;
  if (settings.format() == Data::TEXT || request.task == config::Task::kNextToken ||
      (!wants_label && !first_words_are_labels(request))) {
    settings.set_format(Data::TEXT);
    proposal.tell("data.format",
                  request.task
                      ? "Plain text."
                      : fmt::format("Plain text. If {} is a label, add --task classification.",
                                    has_parts ? "each file's name" : "each line's first word"));
    return {.columns = {"text"}};
  }
  settings.set_format(Data::LINES);
  if (has_parts && !settings.has_label_from() && !first_words_are_labels(request)) {
    settings.set_label_from(Data::FILE_NAME);
  }
  proposal.tell(
      "data.format",
      fmt::format("Lines of text, each labelled by {}.",
                  settings.label_from() == Data::FILE_NAME ? "its file's name" : "its first word"));
  return {.columns = {"label", "text"}};
}

}  // namespace lockstep::init
