// Random rows, written in each format and saved in each form, must read back as they were.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "tests/trainer/data/formats/reading.h"

namespace lockstep::data {
namespace {

using Format = config::Data::Format;
using Cells = std::vector<Cell>;

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string in_quotes(const std::string& text) {
  return fmt::format("\"{}\"", replace_all(text, "\"", "\"\""));
}

/// Draws rows of a text and a label, and the files that hold them.
class Author {
 public:
  Author(Format format, uint32_t seed) : format_(format), random_(seed) {}

  size_t below(size_t limit) { return random_() % limit; }
  bool is_table() const { return format_ == config::Data::CSV || format_ == config::Data::TSV; }

  Reading reading() const {
    Reading reading{.settings = "format: " + config::Data::Format_Name(format_)};
    if (encoding_ != "UTF-8") reading.settings += fmt::format(" encoding: '{}'", encoding_);
    if (format_ == config::Data::TEXT) reading.columns = {"text"};
    if (format_ == config::Data::LIBSVM) reading.columns = {"pairs", "label", "3"};
    return reading;
  }

  Cells draw_row() {
    if (format_ == config::Data::LIBSVM) return draw_sparse_row();
    Cell text = {draw_text()};
    if (format_ == config::Data::TEXT) return {text};
    if (format_ == config::Data::JSONL || format_ == config::Data::SLOTS) {
      if (format_ == config::Data::SLOTS) text = {draw_id()};
      for (size_t more = below(4); more > 0; --more) text.push_back(draw_id());
    }
    return {text, {pick({"yes", "no", "très_bien", "0"})}};
  }

  /// Draws the layout of the rows that follow.
  std::string begin_file() {
    if (format_ == config::Data::JSONL) {
      is_array_ = below(2) == 0;
      indent_ = static_cast<int>(below(3)) - 1;
      between_ = "";
      return is_array_ ? pick({"[", "[\n", " [ "}) : "";
    }
    if (!is_table()) return {};
    delimiter_ = format_ == config::Data::TSV ? "\t" : pick({",", ";", "|", "\t", "::"});
    label_first_ = below(2) == 0;
    quotes_all_ = below(4) == 0;
    padding_ = below(4) == 0 ? delimiter_ + delimiter_ : "";
    std::string opening = below(4) == 0 && delimiter_ != "::" ? "sep=" + delimiter_ + "\n" : "";
    opening += pick(
        {"", "", "Reviews\n", "Reviews, as of May; 5\" nails\n\n", "Reviews" + delimiter_ + "\n"});
    return opening + table_row(pick({"text", "Text", " TEXT "}), pick({"label", "Label "}));
  }

  std::string end_file() const { return is_array_ ? "]\n" : ""; }

  std::string write_row(const Cells& row) {
    if (format_ == config::Data::LIBSVM) {
      return row[1][0] + pick({" ", "\t", " qid:7 "}) + join(row[0], " ") +
             pick({"\n", " # 9:9\n"});
    }
    const std::string& text = row[0][0];
    switch (format_) {
      case config::Data::JSONL:
        return nlohmann::json{{"text", row[0]}, {"label", row[1][0]}}.dump(indent_, ' ',
                                                                           below(2) == 0) +
               (is_array_ ? "" : "\n");
      case config::Data::SLOTS:
        return fmt::format("text:{} label:{}\n", join(row[0], " other:1\ttext:"), row[1][0]);
      case config::Data::FASTTEXT: return fasttext_row(text, "__label__" + row[1][0]) + "\n";
      case config::Data::LINES: return fmt::format("{}\t{}\n", row[1][0], text);
      case config::Data::TEXT: return text + "\n";
      default: return table_row(text, row[1][0]);
    }
  }

  std::string filler() {
    if (is_array_) return std::exchange(between_, pick({",", ", ", ",\n", "\n,\n\n"}));
    return below(4) > 0 ? "" : pick({"", "  ", is_table() ? delimiter_ : ""}) + "\n";
  }

  std::string malformed_row() {
    if (format_ == config::Data::JSONL && (is_array_ || indent_ >= 0)) return "{\n\"text\" 1}\n";
    if (format_ == config::Data::TEXT) return std::string("some\0thing\n", 11);
    if (format_ == config::Data::LINES) return std::string("some\0 thing\n", 12);
    return "neither a row nor blank\n";
  }

  std::string save(std::string text) {
    if (below(2) == 0 && !text.empty()) text.pop_back();
    text = replace_all(text, "\n", pick({"\n", "\r\n", "\r"}));
    if (encoding_ != "CP1252" && below(2) == 0) text.insert(0, "\uFEFF");
    text = encoded(text, encoding_);
    return below(4) == 0 ? gzipped(text) : text;
  }

 private:
  std::string pick(const std::vector<std::string>& choices) {
    return choices[below(choices.size())];
  }

  std::string draw_id() { return std::to_string(random_()); }

  Cells draw_sparse_row() {
    Cells row = {{}, {pick({"+1", "-1", "2.5"})}, {"0"}};
    for (size_t index = below(6); index < 5; index += 1 + below(2)) {
      const std::string value = pick({"1", "0.25", "-3e-05"});
      row[0].push_back(fmt::format("{}:{}", index, value));
      if (index == 3) row[2] = {value};
    }
    return row;
  }

  std::string fasttext_row(const std::string& text, const std::string& label) {
    const std::string quoted = in_quotes(text);
    return pick({label + " " + text, label + "\t" + text, label + "," + quoted,
                 label + " , " + quoted, quoted + ";" + label, in_quotes(label) + "," + quoted,
                 in_quotes(label + " " + text)});
  }

  std::string draw_text() {
    std::vector<std::string> pieces = {" ",    ",",  ";",    "|", "\"", "\\", "text",
                                       "café", "€5", "it’s", "{", "}",  "::", "NaN"};
    if (is_table() || format_ == config::Data::JSONL) pieces.emplace_back("\n");
    // Between tabs, a quoted cell with both a tab and a line break can be read as two rows.
    if (delimiter_ != "\t") pieces.emplace_back("\t");
    std::string text = pick({"a", "\"", "£"});
    for (size_t more = below(10); more > 0; --more) text += pick(pieces);
    return text + pick({"z", "\"", ","});
  }

  std::string table_row(const std::string& text, const std::string& label) const {
    const auto cell = [&](const std::string& value) {
      if (!quotes_all_ && value.find_first_of("\"\n" + delimiter_) == std::string::npos)
        return value;
      return in_quotes(value);
    };
    return cell(label_first_ ? label : text) + delimiter_ + cell(label_first_ ? text : label) +
           padding_ + "\n";
  }

  Format format_;
  std::mt19937_64 random_;
  std::string encoding_ = pick({"UTF-8", "UTF-8", "UTF-16LE", "UTF-16BE", "CP1252", "GB18030"});
  bool is_array_ = false;
  int indent_ = -1;
  std::string between_;
  std::string delimiter_;
  std::string padding_;
  bool label_first_ = false;
  bool quotes_all_ = false;
};

class RoundTrip : public testing::TestWithParam<Format> {
 protected:
  /// Rows are cut into parts, each with a layout and a saved form of its own.
  static void check(uint32_t seed, bool with_malformed_rows) {
    Author author(GetParam(), seed);
    const TemporaryDirectory scratch;
    // A malformed row has no cells here.
    std::vector<Row> written;
    std::string all_text;
    const int parts = 1 + static_cast<int>(author.below(4));
    for (int part = 0; part < parts; ++part) {
      std::string text = author.begin_file();
      for (size_t rows = author.below(8); rows > 0; --rows) {
        text += author.filler();
        // A NUL on the first line is taken for UTF-16.
        if (text.empty() && with_malformed_rows) text = "\n";
        Row& row =
            written.emplace_back(Row{.part = part, .line = std::ranges::count(text, '\n') + 1});
        if (with_malformed_rows && rows > 1 && author.below(3) == 0) {
          text += author.malformed_row();
        } else {
          row.cells = author.draw_row();
          text += author.write_row(row.cells);
        }
      }
      text += author.end_file();
      write_file(scratch / fmt::format("part-{}", part), author.save(text));
      all_text += text + "----\n";
    }

    SCOPED_TRACE(fmt::format("seed {}:\n{}", seed, all_text));
    const std::vector<Row> read = author.reading().rows_at(scratch / "part-*");
    ASSERT_EQ(read.size(), written.size());
    for (size_t i = 0; i < read.size(); ++i) {
      ASSERT_EQ(std::pair(read[i].part, read[i].line), std::pair(written[i].part, written[i].line));
      ASSERT_EQ(read[i].problem.empty(), !written[i].cells.empty()) << read[i].problem;
      ASSERT_EQ(read[i].problem.empty() ? read[i].cells : Cells(), written[i].cells);
    }
  }
};

TEST_P(RoundTrip, RowsReadBackInEverySavedForm) {
  for (uint32_t seed = 0; seed < 200 && !HasFailure(); ++seed) check(seed, false);
}

TEST_P(RoundTrip, AMalformedRowHasItsPlaceAndHarmsNoOther) {
  for (uint32_t seed = 0; seed < 100 && !HasFailure(); ++seed) check(seed, true);
}

INSTANTIATE_TEST_SUITE_P(Formats, RoundTrip,
                         testing::Values(config::Data::CSV, config::Data::TSV, config::Data::JSONL,
                                         config::Data::FASTTEXT, config::Data::SLOTS,
                                         config::Data::LINES, config::Data::TEXT,
                                         config::Data::LIBSVM),
                         [](const auto& test) { return config::Data::Format_Name(test.param); });

}  // namespace
}  // namespace lockstep::data
