#include <re2/re2.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "config/tokens.h"
#include "trainer/data/formats/keyed_cells.h"
#include "trainer/data/formats/row_parser.h"
#include "trainer/data/formats/sniff.h"

namespace lockstep::data {

namespace {

using config::Data;

constexpr std::string_view kLabelPrefix = "__label__";

InputError no_such_column(const ReadRequest& request, const std::string& column,
                          const std::vector<std::string>& names) {
  return InputError("{}: a {} file has no column {}; {}", request.path,
                    Data::Format_Name(request.format), quote(column), suggest(column, names));
}

/// The formats whose columns are `text` and `label`: FASTTEXT, LINES and TEXT.
class TextParser final : public RowParser {
 public:
  TextParser(const ReadRequest& request, LineReader& lines)
      : RowParser(request, lines),
        pattern_(request.format == Data::LINES ? settings_.label_pattern() : ""),
        is_verbatim_(request.format == Data::TEXT && config::has_verbatim_stream(settings_)) {
    std::vector<std::string> names = {"text"};
    if (request.format != Data::TEXT) names.emplace_back("label");
    for (const std::string& column : request.columns) {
      const std::string name = fold_name(column);
      if (std::ranges::count(names, name) == 0) throw no_such_column(request, column, names);
      is_label_.push_back(name == "label");
      wants_label_ |= is_label_.back();
    }
    if (request.format != Data::LINES) return;
    const bool is_by_word = settings_.label_from() == Data::FIRST_WORD;
    takes_first_word_ = is_by_word && (request.is_training || request.has_labels || wants_label_);
    if (!is_by_word && wants_label_) labels_ = {label_of_file()};
  }

  bool next(Row& row) override {
    if (!start_row(row, !request_.is_training || is_verbatim_)) return false;
    if (is_verbatim_) {
      if (request_.is_training && line_.has_ending) line_.text += '\n';
      for (Cell& cell : row.cells) set_cell(cell, line_.text);
      return true;
    }
    text_ = line_.text;
    if (request_.format == Data::FASTTEXT) take_prefixed_labels(row);
    if (takes_first_word_) take_first_word(row);
    for (size_t i = 0; i < is_label_.size(); ++i) {
      if (is_label_[i]) {
        row.cells[i] = labels_;
      } else {
        set_cell(row.cells[i], trim(text_));
      }
    }
    return true;
  }

 private:
  std::string label_of_file() const {
    if (request_.path == "-")
      throw InputError("data.label_from is FILE_NAME, but stdin has no name");
    const std::string name = std::filesystem::path(lines_.name()).filename();
    // The label may be an extension, as in reviews.pos.
    for (const std::string& candidate : {name.substr(0, name.find('.', 1)), name}) {
      if (std::string label = pattern_.label_in(candidate); !label.empty()) return label;
    }
    throw InputError("data.label_pattern finds no label in the name of {}", lines_.name());
  }

  void take_first_word(Row& row) {
    std::string_view rest = text_;
    const std::string word(take_word(rest));
    set_cell(labels_, pattern_.label_in(word));
    if (!labels_[0].empty()) {
      text_ = rest;
    } else if (request_.is_training) {
      add_problem(row, "data.label_pattern finds no label in " + quote(word));
    }
  }

  void take_prefixed_labels(Row& row) {
    labels_.clear();
    unlabelled_.clear();
    const bool is_exact = settings_.exact_labels();
    for (size_t at = 0; (at = find_label(text_, is_exact)) != kNowhere;) {
      unlabelled_ += text_.substr(0, at);
      text_.remove_prefix(at);
      const std::string_view word = is_exact ? take_word(text_) : take_label_cell();
      labels_.emplace_back(word.substr(kLabelPrefix.size()));
    }
    unlabelled_ += text_;
    if (std::exchange(text_is_cell_, false)) unquote(unlabelled_);
    text_ = unlabelled_;
    if (!labels_.empty()) return;
    labels_ = {""};
    if (!request_.is_training || !wants_label_) return;
    add_problem(row, fmt::format("no word of the line starts with {}", kLabelPrefix));
  }

  /// Lines that went through a spreadsheet have quotes around the label or the text, and a comma or
  /// semicolon between them. Takes the label that `text_` starts with, and those marks.
  std::string_view take_label_cell() {
    const char before = unlabelled_.empty() ? ' ' : unlabelled_.back();
    std::string_view rest = text_;
    std::string_view word = take_word(rest);
    const auto is_mark = [&](char c) {
      return c == ',' || c == ';' || c == '"' || (c == '\'' && c == before);
    };
    word = {word.begin(), std::ranges::find_if(word, is_mark)};
    text_.remove_prefix(word.size());
    text_is_cell_ |= before == '"' || text_.starts_with('"');
    if ((before == '"' || before == '\'') && text_.starts_with(before)) {
      unlabelled_.pop_back();
      text_.remove_prefix(1);
    }
    if (text_.starts_with(" , ")) text_.remove_prefix(1);
    if (text_.starts_with(',') || text_.starts_with(';')) {
      text_.remove_prefix(1);
      text_is_cell_ = true;
    } else if (const std::string_view front = trim(unlabelled_);
               trim(text_).empty() && (front.ends_with(',') || front.ends_with(';'))) {
      unlabelled_.resize(unlabelled_.find_last_of(",;"));
      text_is_cell_ = true;
    } else if (text_.data() == word.data() + word.size() && !text_.starts_with('"')) {
      text_ = rest;
    }
    return word;
  }

  static void unquote(std::string& cell) {
    const std::string_view text = trim(cell);
    if (text.size() < 2 || !text.starts_with('"') || !text.ends_with('"')) return;
    static const RE2 doubled("\"\"");
    cell = std::string(text.substr(1, text.size() - 2));
    RE2::GlobalReplace(&cell, doubled, "\"");
  }

  LabelPattern pattern_;
  /// Whether the rows keep all their white space, and for training their newlines.
  bool is_verbatim_;
  /// For each requested column.
  std::vector<bool> is_label_;
  bool wants_label_ = false;
  bool takes_first_word_ = false;
  Cell labels_ = {""};
  /// Part of `line_` or of `unlabelled_`.
  std::string_view text_;
  std::string unlabelled_;
  bool text_is_cell_ = false;
};

class SlotsParser final : public RowParser {
 public:
  SlotsParser(const ReadRequest& request, LineReader& lines, KeyedCells& cells)
      : RowParser(request, lines), delimiter_(chosen_delimiter(settings_)), cells_(cells) {
    if (delimiter_.starts_with(':')) throw InputError("data.delimiter cannot be a colon for SLOTS");
  }

  bool next(Row& row) override {
    if (!start_row(row)) return false;
    cells_.begin_row(row);
    int position = 0;
    for (std::string_view rest = line_.text; !rest.empty() && row.problem.empty();) {
      const std::string_view item = take_item(rest, delimiter_);
      if (position < settings_.columns_size()) {
        add(settings_.columns(position++), item);
      } else if (!item.empty()) {
        add_pair(item, row);
      }
    }
    if (position < settings_.columns_size()) {
      add_problem(row, fmt::format("data.columns has {} columns, but this row has {}",
                                   settings_.columns_size(), position));
    }
    cells_.end_row();
    return true;
  }

 private:
  void add(std::string_view slot, std::string_view value) {
    if (const std::optional<size_t> column = cells_.find(slot)) cells_.add(*column, value);
  }

  void add_pair(std::string_view pair, Row& row) {
    const size_t colon = pair.find(':');
    std::string_view slot = pair.substr(0, colon);
    std::string_view value = pair.substr(colon + 1);
    if (settings_.value_first()) std::swap(slot, value);
    if (colon != kNowhere && colon == pair.rfind(':') && !slot.empty()) {
      add(slot, value);
      return;
    }
    row.problem =
        fmt::format("{} is not one {} pair; {}", quote(pair),
                    settings_.value_first() ? "value:slot" : "slot:value",
                    colon == kNowhere ? "data.columns names values that come before the pairs"
                                      : "data.delimiter says what is between pairs");
  }

  std::string delimiter_;
  KeyedCells& cells_;
};

class LibsvmParser final : public RowParser {
 public:
  LibsvmParser(const ReadRequest& request, LineReader& lines) : RowParser(request, lines) {
    const std::vector<std::string> names = {"label", "pairs", "qid"};
    for (const std::string& column : request.columns) {
      const int64_t index = parse_integer(column).value_or(-1);
      if (index >= 0) by_index_.emplace(index, names_.size());
      names_.push_back(fold_name(column));
      if (index < 0 && std::ranges::count(names, names_.back()) == 0) {
        throw no_such_column(request, column, names);
      }
    }
  }

  bool next(Row& row) override {
    // Without its label, a row that has no pairs is a blank line.
    do {
      if (!start_row(row, !request_.is_training && !has_labels_)) return false;
    } while (trim(line_.text).starts_with('#'));
    std::string_view rest = std::string_view(line_.text).substr(0, line_.text.find('#'));
    std::string_view ahead = rest;
    const std::string_view label = take_word(ahead).find(':') == kNowhere ? take_word(rest) : "";
    if (label.empty() && request_.is_training) add_problem(row, "the line starts with no label");
    has_labels_ |= !label.empty();
    const std::string_view query = trim(rest).starts_with("qid:") ? take_word(rest).substr(4) : "";

    for (const auto& [index, column] : by_index_) set_cell(row.cells[column], "0");
    read_pairs(rest, row);
    for (size_t i = 0; i < names_.size(); ++i) {
      if (names_[i] == "pairs") row.cells[i].assign(pairs_.begin(), pairs_.end());
      if (names_[i] == "label") set_cell(row.cells[i], label);
      if (names_[i] == "qid") set_cell(row.cells[i], query);
    }
    return true;
  }

 private:
  void read_pairs(std::string_view rest, Row& row) {
    pairs_.clear();
    indices_.clear();
    for (std::string_view pair; !(pair = take_word(rest)).empty();) {
      const std::optional<int64_t> index = index_of_pair(pair);
      if (!index) {
        add_problem(row,
                    quote(pair) + " is not a pair of a whole index and a number, as 14:0.3 is");
        return;
      }
      pairs_.push_back(pair);
      indices_.push_back(*index);
      for (auto [column, end] = by_index_.equal_range(*index); column != end; ++column) {
        set_cell(row.cells[column->second], pair.substr(pair.find(':') + 1));
      }
    }
    std::ranges::sort(indices_);
    if (const auto twice = std::ranges::adjacent_find(indices_); twice != indices_.end()) {
      add_problem(row,
                  fmt::format("the index {} is repeated; lists need data.format SLOTS", *twice));
    }
  }

  /// Of the requested columns.
  std::vector<std::string> names_;
  std::multimap<int64_t, size_t> by_index_;
  bool has_labels_ = false;
  std::vector<std::string_view> pairs_;
  std::vector<int64_t> indices_;
};

}  // namespace

std::unique_ptr<RowParser> make_line_parser(const ReadRequest& request, LineReader& lines,
                                            KeyedCells* slots) {
  if (request.format == Data::SLOTS) return std::make_unique<SlotsParser>(request, lines, *slots);
  if (request.format == Data::LIBSVM) return std::make_unique<LibsvmParser>(request, lines);
  return std::make_unique<TextParser>(request, lines);
}

size_t find_label(std::string_view line, bool is_exact) {
  const std::string_view marks = is_exact ? " \t\r" : " \t\r,;\"'";
  for (size_t at = 0; (at = line.find(kLabelPrefix, at)) != kNowhere; ++at) {
    const std::string_view before = line.substr(0, at);
    if (at == 0 || marks.find(before.back()) != kNowhere || before.ends_with("\u00A0") ||
        before.ends_with("\u3000")) {
      return at;
    }
  }
  return kNowhere;
}

std::optional<int64_t> index_of_pair(std::string_view word) {
  const size_t colon = word.find(':');
  if (colon == kNowhere || word[0] == '-' || !parse_decimal(word.substr(colon + 1))) return {};
  return parse_integer(word.substr(0, colon));
}

std::string_view take_item(std::string_view& line, std::string_view delimiter) {
  if (delimiter.empty()) return take_word(line);
  const std::string_view item = line.substr(0, line.find(delimiter));
  line.remove_prefix(std::min(item.size() + delimiter.size(), line.size()));
  return trim(item);
}

LabelPattern::LabelPattern(const std::string& pattern)
    : regex_(std::make_shared<RE2>(pattern, RE2::Quiet)) {
  if (regex_->ok()) return;
  throw InputError("data.label_pattern: {} is not a regular expression: {}", quote(pattern),
                   regex_->error().substr(0, regex_->error().find(':')));
}

std::string LabelPattern::label_in(const std::string& word) const {
  if (regex_->pattern().empty()) return word;
  re2::StringPiece groups[2];
  const int group = std::min(regex_->NumberOfCapturingGroups(), 1);
  if (!regex_->Match(word, 0, word.size(), RE2::UNANCHORED, groups, group + 1)) return {};
  return {groups[group].begin(), groups[group].end()};
}

}  // namespace lockstep::data
