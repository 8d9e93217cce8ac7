#include <nlohmann/json.hpp>

#include "base/text.h"
#include "trainer/data/formats/keyed_cells.h"

namespace lockstep::data {
namespace {

/// Takes nlohmann's events for one row. No tree is built, and numbers keep their digits.
class JsonRow final : public nlohmann::json::json_sax_t {
 public:
  static constexpr int kDeepest = 128;
  /// An object under a longer path is passed over, since each of its keys would repeat that path.
  static constexpr size_t kLongestPrefix = 256;

  /// A cell does not show that it was a JSON number, so it gets the decimal mark of the others.
  JsonRow(std::string_view text, KeyedCells& cells, bool has_decimal_comma)
      : text_(text), cells_(cells), has_decimal_comma_(has_decimal_comma) {}

  const std::string& problem() const { return problem_; }
  /// Whether any key, requested or not, has a value that is not empty.
  bool has_content() const { return has_content_; }

  bool null() override {
    if (depth_ == 0 || in_list_ > 0) return value("");
    if (!column_) cells_.note_null(key_);
    return true;
  }
  bool boolean(bool truth) override { return value(truth ? "true" : "false"); }
  bool number_integer(int64_t number) override { return value(std::to_string(number)); }
  bool number_unsigned(uint64_t number) override { return value(std::to_string(number)); }
  bool number_float(double, const std::string& digits) override {
    if (!has_decimal_comma_) return value(digits);
    std::string respelt = digits;
    std::ranges::replace(respelt, '.', ',');
    return value(respelt);
  }
  bool string(std::string& text) override { return value(text); }
  bool binary(binary_t&) override { return false; }

  bool key(std::string& name) override {
    if (in_list_ > 0) return true;
    key_.resize(prefix_lengths_.back());
    key_ += name;
    column_ = cells_.find(key_);
    return !column_ || !cells_.is_repeated(*column_) ||
           fail(fmt::format("the key {} is repeated", quote(key_)));
  }

  bool start_object(size_t) override {
    if (in_list_ > 0 || key_.size() > kLongestPrefix) return descend_into_nested();
    if (column_) return fail_nested();
    if (depth_ > 0) {
      cells_.note_shape(key_, Key::Shape::kObject);
      key_ += '.';
    }
    prefix_lengths_.push_back(key_.size());
    return descend();
  }
  bool start_array(size_t) override {
    if (depth_ == 0) return fail_not_object();
    if (in_list_ > 0) return descend_into_nested();
    ++in_list_;
    return descend();
  }
  bool end_object() override { return ascend(); }
  bool end_array() override { return ascend(); }

  bool parse_error(size_t position, const std::string&,
                   const nlohmann::json::exception& error) override {
    // The message is "[id] where - cause; last read: 'raw bytes'".
    std::string_view cause = error.what();
    cause = cause.substr(0, std::min(cause.find("; last read"), cause.find(" parsing '")));
    const size_t dash = cause.find(" - ");
    cause.remove_prefix(dash != kNowhere ? dash + 3 : cause.find(' ') + 1);
    size_t start = std::min(position - 1, text_.size());
    while (start < text_.size() && (text_[start] & 0xC0) == 0x80) --start;  // Of the character.
    const std::string_view rest = text_.substr(start);
    return fail(fmt::format("the row is not one JSON object: {} at byte {}{}", cause, position,
                            rest.empty() ? "" : ", " + quote(rest)));
  }

 private:
  bool value(std::string_view text) {
    if (depth_ == 0) return fail_not_object();
    has_content_ = has_content_ || !trim(text).empty();
    if (column_) cells_.add(*column_, text);
    return true;
  }

  bool descend() {
    return ++depth_ <= kDeepest || fail(fmt::format("the row nests deeper than {}", kDeepest));
  }
  bool descend_into_nested() {
    if (column_) return fail_nested();
    cells_.note_shape(key_, Key::Shape::kNestedList);
    ++in_list_;
    return descend();
  }
  bool ascend() {
    --depth_;
    if (in_list_ > 0) {
      --in_list_;
    } else {
      prefix_lengths_.pop_back();
    }
    return true;
  }

  bool fail(std::string problem) {
    problem_ = std::move(problem);
    return false;
  }
  bool fail_not_object() { return fail("the row is not a JSON object"); }
  bool fail_nested() {
    return fail(fmt::format("{} must be a value or a flat array of values", quote(key_)));
  }

  std::string_view text_;
  KeyedCells& cells_;
  bool has_decimal_comma_;
  int depth_ = 0;
  /// Set inside the value of a requested key.
  std::optional<size_t> column_;
  /// The latest key, after those of the objects around it: "message.body".
  std::string key_;
  /// For each of those objects, where its own keys start in `key_`.
  std::vector<size_t> prefix_lengths_;
  /// The depth within the outermost array, where keys name no columns.
  int in_list_ = 0;
  bool has_content_ = false;
  std::string problem_;
};

/// The quote that closes the string whose content starts at `from`, or npos.
size_t find_closing_quote(std::string_view text, size_t from) {
  for (; from < text.size(); from += text[from] == '\\' ? 2 : 1) {
    if (text[from] == '"') return from;
  }
  return kNowhere;
}

/// Python writes NaN for a gap, and Infinity, and JSON has neither.
void respell_python_numbers(std::string& text) {
  if (text.find("NaN") == kNowhere && text.find("Infinity") == kNowhere) return;
  std::string json;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t length = rest[0] == '"'
                              ? std::min(find_closing_quote(rest, 1), rest.size() - 1) + 1
                              : std::max<size_t>(rest.find_first_of("\",:[]{} \t\n"), 1);
    const std::string token(rest.substr(0, length));
    const char* mark = token.ends_with("Infinity") ? "\"" : "";
    json.append(mark).append(token == "NaN" ? "null" : token).append(mark);
    rest.remove_prefix(token.size());
  }
  text = std::move(json);
}

/// A comment, or the fence around text that was copied from Markdown.
bool is_remark(std::string_view line) { return line.starts_with("//") || line.starts_with("```"); }

/// In JSON Lines a line is a row, so a broken one harms no other. A part that starts with an array,
/// or with an object that is to be continued, has its rows cut out by their brackets instead.
class JsonParser final : public RowParser {
 public:
  JsonParser(const ReadRequest& request, LineReader& lines, KeyedCells& cells)
      : RowParser(request, lines), cells_(cells) {}

  bool next(Row& row) override {
    while (cut_row(row)) {
      respell_python_numbers(text_);
      cells_.begin_row(row);
      JsonRow events(text_, cells_, settings_.decimal_comma());
      nlohmann::json::sax_parse(text_, &events);
      add_problem(row, events.problem());
      if (request_.is_training && row.problem.empty() && !events.has_content()) continue;
      cells_.end_row();
      return true;
    }
    return false;
  }

  /// Only brackets that were counted from the start show where a row begins.
  void skip_to(uint64_t position) override {
    Row row;
    while (cut_row(row) && goes_by_brackets_ && lines_.bytes().position() < position) {
    }
    if (!goes_by_brackets_) lines_.skip_to(position);
  }

 private:
  /// Puts the next row into `text_`.
  bool cut_row(Row& row) {
    if (goes_by_brackets_) return cut_object(row);
    do {
      if (!start_row(row)) return false;
      rest_ = trim(line_.text);
    } while (is_remark(rest_));
    goes_by_brackets_ = !std::exchange(has_started_, true) &&
                        (rest_.starts_with('[') || rest_.ends_with('{') || rest_.ends_with('[') ||
                         (rest_.starts_with('{') && rest_.ends_with(',')));
    if (goes_by_brackets_) return cut_object(row);
    text_.swap(line_.text);
    return true;
  }

  bool next_piece() {
    if (!lines_.next(line_)) return false;
    rest_ = line_.text;
    return true;
  }

  /// Passes over what lies between objects. Returns false at the end.
  bool find_object() {
    for (;; rest_.remove_prefix(1)) {
      while (rest_.empty() || is_remark(rest_)) {
        if (next_piece()) continue;
        if (!in_array_) return false;
        throw error_at(lines_.name(), line_.number, "the file ends before its array is closed");
      }
      if (rest_[0] == '{') return true;
      if (rest_[0] == (in_array_ ? ']' : '[')) {
        in_array_ = !in_array_;
      } else if (std::string_view(", \t\r").find(rest_[0]) == kNowhere) {
        throw error_at(lines_.name(), line_.number,
                       "each item of the array must be a JSON object, unlike " + quote(rest_));
      }
    }
  }

  bool cut_object(Row& row) {
    if (!find_object()) return false;
    row.line = line_.number;
    row.problem.clear();
    text_.clear();
    bool in_string = false;
    for (int64_t depth = 0;;) {
      const int64_t number = line_.number;
      size_t end = 0;
      for (; end < rest_.size() && (depth > 0 || end == 0); ++end) {
        const char c = rest_[end];
        if (c == '"') in_string = !in_string;
        if (in_string && c == '\\') ++end;
        if (!in_string && (c == '{' || c == '}')) depth += c == '{' ? 1 : -1;
      }
      text_ += rest_.substr(0, end);
      rest_.remove_prefix(std::min(end, rest_.size()));
      add_problem(row, line_.problem);
      if (depth == 0) return true;
      if (text_.size() > LineReader::kLongestLine || !next_piece()) {
        throw error_at(lines_.name(), row.line, "the JSON object is not closed, or exceeds 64 MiB");
      }
      if (line_.number == number) continue;
      if (in_string) throw error_at(lines_.name(), number, "a string is not closed on its line");
      text_ += '\n';
    }
  }

  KeyedCells& cells_;
  std::string text_;
  bool has_started_ = false;
  bool goes_by_brackets_ = false;
  bool in_array_ = false;
  /// Of `line_`.
  std::string_view rest_;
};

}  // namespace

std::unique_ptr<RowParser> make_json_parser(const ReadRequest& request, LineReader& lines,
                                            KeyedCells& cells) {
  return std::make_unique<JsonParser>(request, lines, cells);
}

}  // namespace lockstep::data
