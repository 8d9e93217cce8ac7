#include <algorithm>

#include "base/text.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/formats/conll_survey.h"
#include "trainer/data/formats/row_parser.h"

namespace lockstep::data {
namespace {

/// A row is a sentence. Unless `data.columns` names a line's fields, its word is the first, after
/// any number, and its tag the last, or a treebank's part of speech.
class ConllParser final : public RowParser {
 public:
  ConllParser(const ReadRequest& request, LineReader& lines) : RowParser(request, lines) {
    const ConllSurvey survey(lines);
    width_ = survey.width;
    is_numbered_ = survey.is_numbered;
    for (const std::string& column : request.columns) {
      const size_t field = find_field(column);
      field_of_column_.push_back(is_named_ ? field : usual_field(/*is_tag=*/field == 1));
    }
  }

  bool next(Row& row) override {
    row.problem.clear();
    row.has_only_lists = true;
    for (Cell& cell : row.cells) cell.clear();
    size_t bytes = 0;
    while (lines_.next(line_)) {
      split_conll_line(line_.text, fields_);
      if (fields_.empty() || fields_[0] == "-DOCSTART-") {
        if (bytes > 0) break;
        continue;
      }
      if (bytes == 0 && is_comment()) continue;
      if (is_numbered_ && is_between_words(fields_[0])) continue;
      if (bytes == 0) row.line = line_.number;
      add_word(row);
      bytes += line_.text.size() + sizeof(std::string);
      if (bytes > LineReader::kLongestLine) {
        throw error_at(lines_.name(), row.line,
                       "the sentence exceeds 64 MiB; a blank line ends one");
      }
    }
    return bytes > 0;
  }

 private:
  /// Without names, 0 is the word and 1 the tag, under whatever names the job has for them.
  size_t find_field(const std::string& column) const {
    std::vector<std::string> names(settings_.columns().begin(), settings_.columns().end());
    if (!is_named_) {
      if (column == settings_.label()) return 1;
      if (!settings_.feature().empty() && column == columns_of(settings_.feature(0))[0]) return 0;
      names = {"text", "label"};
    }
    const std::vector<size_t> found = ColumnNames(names).find(column);
    if (found.size() == 1) return found[0];
    throw InputError("{}: a CONLL file has no column {}; {}", request_.path, quote(column),
                     suggest(column, names));
  }

  size_t usual_field(bool is_tag) const {
    const size_t word = is_numbered_ ? 1 : 0;
    if (!is_tag) return word;
    return is_numbered_ && width_ == kTreebankWidth ? kTreebankTagField
                                                    : std::max(width_, word + 2) - 1;
  }

  /// As in `# sent_id = 1`. A `#` that is a word has the fields of other words, and no `=` among
  /// them.
  bool is_comment() const {
    if (!line_.text.starts_with("# ")) return false;
    return is_numbered_ || fields_.size() != width_ || line_.text.find(" = ") != kNowhere;
  }

  void add_word(Row& row) {
    const size_t last_wanted = field_of_column_.empty() ? 0 : std::ranges::max(field_of_column_);
    if (!line_.problem.empty()) {
      add_problem(row, fmt::format("line {}: {}", line_.number, line_.problem));
    } else if (fields_.size() != width_) {
      add_problem(row, fmt::format("line {} has {}, and the first word's has {}", line_.number,
                                   counted(std::ssize(fields_), "field"), width_));
    } else if (last_wanted >= width_) {
      add_problem(row, fmt::format("line {} has {}, where {} are needed", line_.number,
                                   counted(std::ssize(fields_), "field"),
                                   is_named_ ? "those of data.columns" : "a word and its tag"));
    }
    if (!row.problem.empty()) return;
    for (size_t column = 0; const size_t field : field_of_column_) {
      row.cells[column++].emplace_back(fields_[field]);
    }
  }

  bool is_named_ = !settings_.columns().empty();
  /// For each requested column.
  std::vector<size_t> field_of_column_;
  /// How many fields the part's first word has.
  size_t width_ = 0;
  bool is_numbered_ = false;
  std::vector<std::string_view> fields_;
};

}  // namespace

std::unique_ptr<RowParser> make_conll_parser(const ReadRequest& request, LineReader& lines) {
  return std::make_unique<ConllParser>(request, lines);
}

}  // namespace lockstep::data
