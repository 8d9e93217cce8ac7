#include <algorithm>

#include "base/text.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/formats/row_parser.h"

namespace lockstep::data {
namespace {

/// The fields of a line. Tabs separate them if it has any, so that a word may hold a space.
void split_conll_line(std::string_view line, std::vector<std::string_view>& fields) {
  fields.clear();
  const std::string_view delimiter = trim(line).find('\t') != kNowhere ? "\t" : " ";
  while (!line.empty()) {
    const std::string_view field = take_item(line, delimiter);
    if (!field.empty()) fields.push_back(field);
  }
}

/// A row is a sentence. Its word is a line's first field and its tag the last, unless
/// `data.columns` names them all.
class ConllParser final : public RowParser {
 public:
  ConllParser(const ReadRequest& request, LineReader& lines) : RowParser(request, lines) {
    for (const std::string& column : request.columns)
      field_of_column_.push_back(find_field(column));
  }

  bool next(Row& row) override {
    row.problem.clear();
    for (Cell& cell : row.cells) cell.clear();
    size_t bytes = 0;
    while (lines_.next(line_)) {
      split_conll_line(line_.text, fields_);
      if (fields_.empty() || fields_[0] == "-DOCSTART-") {
        if (bytes > 0) break;
        continue;
      }
      if (bytes == 0 && is_comment()) continue;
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

  /// As in `# sent_id = 1`. A `#` that is a word has the fields of other words, and no `=` among
  /// them.
  bool is_comment() const {
    if (!line_.text.starts_with("# ")) return false;
    const bool has_other_shape = width_ > 0 ? fields_.size() != width_ : fields_.size() > 4;
    return has_other_shape || line_.text.find(" = ") != kNowhere;
  }

  void add_word(Row& row) {
    if (width_ == 0) width_ = fields_.size();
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
      row.cells[column++].emplace_back(is_named_ || field == 0 ? fields_[field] : fields_.back());
    }
  }

  bool is_named_ = !settings_.columns().empty();
  /// For each requested column.
  std::vector<size_t> field_of_column_;
  /// How many fields the part's first word has.
  size_t width_ = 0;
  std::vector<std::string_view> fields_;
};

}  // namespace

std::unique_ptr<RowParser> make_conll_parser(const ReadRequest& request, LineReader& lines) {
  return std::make_unique<ConllParser>(request, lines);
}

bool looks_like_conll(LineReader& lines) {
  constexpr size_t kMostLines = 2'000;
  std::vector<std::string_view> fields;
  size_t words = 0;
  size_t outside = 0;
  size_t marked = 0;
  size_t sentences = 0;
  bool is_in_sentence = false;
  for (size_t ahead = 0; ahead < kMostLines && lines.peek(ahead) != nullptr; ++ahead) {
    const std::string& text = lines.peek(ahead)->text;
    split_conll_line(text, fields);
    if (std::exchange(is_in_sentence, !fields.empty()) && fields.empty()) ++sentences;
    if (fields.size() < 2 || text.starts_with("# ") || fields[0] == "-DOCSTART-") continue;
    const std::string_view tag = fields.back();
    outside += tag == "O" ? 1 : 0;
    marked += tag.size() > 2 && tag[1] == '-' && std::string_view("BIESLU").find(tag[0]) != kNowhere
                  ? 1
                  : 0;
    if (++words == 1 && outside + marked == 0) return false;  // It may be a table's header.
  }
  return sentences > 0 && marked > 0 && 2 * (outside + marked) > words;
}

}  // namespace lockstep::data
