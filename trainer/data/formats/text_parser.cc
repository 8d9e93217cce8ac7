#include <re2/re2.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/formats/row_parser.h"
#include "trainer/data/formats/words.h"

namespace lockstep::data {
namespace {

/// Cuts labels out of words. RE2 takes linear time and a fixed stack, whatever the pattern.
class LabelPattern {
 public:
  explicit LabelPattern(const std::string& pattern) : regex_(pattern, RE2::Quiet) {
    if (!regex_.ok()) {
      throw InputError("data.label_pattern: {} is not a regular expression: {}", quote(pattern),
                       regex_.error().substr(0, regex_.error().find(':')));
    }
  }

  /// Empty if the pattern finds no label.
  std::string_view cut(std::string_view word) const {
    if (regex_.pattern().empty()) return word;
    re2::StringPiece groups[2];
    const int group = std::min(regex_.NumberOfCapturingGroups(), 1);
    if (!regex_.Match({word.data(), word.size()}, 0, word.size(), RE2::UNANCHORED, groups,
                      group + 1)) {
      return {};
    }
    return {groups[group].data(), groups[group].size()};
  }

 private:
  RE2 regex_;
};

/// The formats whose columns are `text` and `label`.
class TextParser final : public RowParser {
 public:
  explicit TextParser(Request request)
      : request_(std::move(request)),
        pattern_(request_.format == config::Data::LINES ? request_.settings->label_pattern() : "") {
    std::vector<std::string> names = {"text"};
    if (request_.format != config::Data::TEXT) names.emplace_back("label");
    for (const std::string& column : request_.columns) {
      const std::string name = fold_name(column);
      if (std::ranges::count(names, name) == 0) {
        throw InputError("{}: a {} file has no column {}; {}", request_.path,
                         config::Data::Format_Name(request_.format), quote(column),
                         suggest(column, names));
      }
      is_label_.push_back(name == "label");
      wants_label_ |= is_label_.back();
    }
  }

  void begin_part(LineReader& lines) override {
    if (request_.format == config::Data::TEXT) lines.set_longest_line(LineReader::kLongestText);
    if (request_.format == config::Data::LINES && !labels_by_word() && wants_label_) {
      label_ = label_of_file(lines.name());
    }
  }

  bool next(LineReader& lines, Row& row) override {
    if (!start_row(lines, line_, row)) return false;
    text_ = line_.text;
    std::string problem;
    if (request_.format == config::Data::FASTTEXT) {
      problem = take_prefixed_label();
    } else if (labels_by_word() && (request_.is_training() || wants_label_)) {
      problem = take_first_word();
    }
    if (row.problem.empty()) row.problem = std::move(problem);
    for (size_t i = 0; i < is_label_.size(); ++i) {
      set_cell(row.cells[i], is_label_[i] ? label_ : trim(text_));
    }
    return true;
  }

 private:
  bool labels_by_word() const {
    return request_.format == config::Data::LINES &&
           request_.settings->label_from() == config::Data::FIRST_WORD;
  }

  std::string label_of_file(const std::string& path) const {
    if (request_.path == "-") {
      throw InputError("data.label_from is FILE_NAME, but stdin has no name");
    }
    const std::string name = std::filesystem::path(path).filename();
    const std::string stem = name.substr(0, name.find('.', 1));
    // The label may be an extension, as in reviews.pos.
    for (const std::string& candidate : {stem, name}) {
      if (const std::string_view label = pattern_.cut(candidate); !label.empty()) {
        return std::string(label);
      }
    }
    throw InputError("data.label_pattern finds no label in the name of {}", path);
  }

  // These two move the label from `text_` to `label_`, and return the row's problem.

  std::string take_first_word() {
    std::string_view rest = text_;
    const std::string_view word = take_word(rest);
    label_ = pattern_.cut(word);
    if (!label_.empty()) text_ = rest;
    if (!label_.empty() || !request_.is_training()) return {};
    return "data.label_pattern finds no label in " + quote(word);
  }

  std::string take_prefixed_label() {
    label_.clear();
    unlabelled_.clear();
    size_t count = 0;
    for (std::string_view rest = text_; !rest.empty();) {
      const char* word_begin = rest.data();
      const std::string_view word = take_word(rest);
      if (!word.starts_with(kLabelPrefix)) {
        unlabelled_.append(word_begin, rest.data());
      } else if (count++ == 0) {
        label_ = word.substr(kLabelPrefix.size());
      }
    }
    text_ = unlabelled_;
    if (count == 1 || !request_.is_training() || !wants_label_) return {};
    if (count == 0) return fmt::format("no word of the line starts with {}", kLabelPrefix);
    return fmt::format("the line has {} labels, but a row may have only one", count);
  }

  Request request_;
  LabelPattern pattern_;
  /// For each requested column.
  std::vector<bool> is_label_;
  bool wants_label_ = false;
  Line line_;
  std::string label_;
  /// Part of `line_` or of `unlabelled_`.
  std::string_view text_;
  std::string unlabelled_;
};

}  // namespace

std::unique_ptr<RowParser> make_text_parser(const Request& request) {
  return std::make_unique<TextParser>(request);
}

}  // namespace lockstep::data
