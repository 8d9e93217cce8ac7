#include <algorithm>

#include "tests/fuzz/targets/target.h"
#include "tests/trainer/data/formats/support/files.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/formats/row_reader.h"
#include "trainer/data/formats/sniff.h"
#include "trainer/data/tokenizer.h"

namespace lockstep::fuzz {
namespace {

using data::RowReader;

/// Settings, and a file that they read.
struct Sample {
  std::string settings;
  std::string file;
};

bool is_utf8(std::string_view text) { return data::fold_case(text).has_value(); }

void read_rows(const config::Data& settings, RowReader::Purpose purpose, std::string_view content) {
  const MemoryFile file(content);
  const std::string name = settings.format() == config::Data::LIBSVM ? "7" : "text";
  std::vector<std::string> columns = {name, name};
  if (settings.format() == config::Data::LIBSVM) columns.insert(columns.end(), {"pairs", "qid"});
  if (purpose == RowReader::Purpose::kTraining && settings.format() != config::Data::TEXT) {
    columns.emplace_back("label");
  }
  RowReader reader(settings, file.path(), columns, purpose);
  int64_t last_line = 0;
  for (data::Row row; reader.next(row); last_line = row.line) {
    ensure(row.line >= last_line + (reader.format() == config::Data::JSONL ? 0 : 1),
           "rows come in order");
    ensure(row.cells.size() == columns.size(), "a row has a cell for each column");
    ensure(row.cells[0] == row.cells[1], "a column is the same each time that it is asked for");
    for (const data::Cell& cell : row.cells) {
      ensure(std::ranges::all_of(cell, is_utf8), "cells are UTF-8");
    }
  }
}

/// An input's first byte chooses the settings and the purpose, and the rest is the file.
Target rows_target(const std::string& name, const std::string& format,
                   const std::vector<Sample>& samples) {
  std::vector<config::Data> choices;
  for (const Sample& sample : samples) {
    choices.push_back(data::parse_settings(fmt::format(
        "format: {} feature {{ name: 'text' text {{}} }} {}", format, sample.settings)));
  }
  const auto seeds = [=] {
    std::vector<std::string> inputs;
    for (size_t choice = 0; choice < 2 * samples.size(); ++choice) {
      inputs.push_back(static_cast<char>(choice) + samples[choice / 2].file);
    }
    const std::string& file = samples[0].file;
    for (const std::string& saved :
         {data::gzipped(file), data::zstd_packed(file), "\uFEFF" + file}) {
      inputs.push_back('\0' + saved);
    }
    return inputs;
  };
  const auto parse = [=](std::string_view input) {
    if (input.empty()) return;
    const auto choice = static_cast<uint8_t>(input[0]);
    read_rows(choices[choice / 2 % choices.size()],
              choice % 2 == 0 ? RowReader::Purpose::kTraining : RowReader::Purpose::kPrediction,
              input.substr(1));
  };
  return {name, seeds, parse};
}

void sniff(std::string_view input) {
  const MemoryFile file(input);
  const config::Data settings;
  const auto judge = [](const std::string& cell) {
    return static_cast<data::CellKind>(cell.size() % 4);
  };
  data::LineReader lines(file.path(), settings);
  if (data::evident_format(settings, lines) != config::Data::AUTO) return;
  data::guess_slots(lines);
  const data::Table table = data::guess_table(settings, lines, judge);
  ensure(table.regularity >= 0 && table.regularity <= 1, "regularity is a share");
  if (!table.records.empty()) data::has_header(table, judge);
}

void tokenize(std::string_view input) {
  std::string text(input);
  if (!is_utf8(text)) std::ranges::replace_if(text, [](signed char c) { return c < 0; }, '?');
  for (const auto split : {data::split_words, data::split_at_whitespace}) {
    std::vector<std::string> tokens;
    const auto check = [](std::string_view token) {
      ensure(!token.empty() && is_utf8(token), "tokens are UTF-8 and not empty");
    };
    split(text, [&](std::string_view token) {
      check(tokens.emplace_back(token));
      return true;
    });
    data::for_each_ngram(tokens, 3, check);
  }
}

}  // namespace

std::vector<Target> data_targets() {
  const std::string jsonl =
      R"({"text": ["é\u00e9", 1.5e3, 18446744073709551615, null], "label": true}
{"Text": "a", "label": -1, "other": {"a": [[]]}}
)";
  const std::string fasttext = "__label__a café b\r\nc __label__b\r\n";
  const std::string libsvm = "# made by us\n+1 qid:3 2:0.5 7:1e3 # é\n-1\n7:2\n";
  return {
      rows_target("csv", "CSV",
                  {{"", "Title\n\nText,label,\n\"é, \"\"b\"\"\nc\",x\n,\n5\" nail,y,\n"},
                   {"", "sep=;\r\nlabel;text\r\nx;a\r\n"},
                   {"extra_cells: JOIN", "text,label\na, \"b\", c,x\n"},
                   {"extra_cells: JOIN", "id,text,n,label\n1,a,1,250,x\n"},
                   {"", "text::label\n\"a::b\":::x\n"},
                   {"columns: ['label', 'text']", "a\n\nb\n"},
                   {"extra_cells: IGNORE delimiter: ' '", "text label\na b c\n"},
                   {"columns: ['text', 'label', '']", "a;x;\nb;y;\n"}}),
      rows_target("tsv", "TSV",
                  {{"", "text\tlabel\n\"é\tx\nf\tx\n\"a\nb\"\ty\nc\t\"d\n\ne\"\n"},
                   {"extra_cells: JOIN", "label\ttext\nx\t\"a\tb\n"},
                   {"columns: ['text', 'label']", "a\tx\n"}}),
      rows_target("jsonl", "JSONL", {{"", jsonl}}),
      rows_target("json_array", "JSONL",
                  {{"", R"([{"text": "}\"é", "label": NaN}, {"text": [-Infinity], "label": 1}])"},
                   {"", "{\n \"text\": \"a\",\n \"label\": {\"b\": null}\n}\n{\n}\n"}}),
      rows_target("conll", "CONLL",
                  {{"", "-DOCSTART- O\n\n# id = 1\né\tB-X\n#\tO\n\t\nb\tO\nc\n"},
                   {"columns: ['id', 'text', 'label']", "1 a O\r\n2 b I-X\r\n"}}),
      rows_target("libsvm", "LIBSVM", {{"", libsvm}}),
      rows_target("fasttext", "FASTTEXT",
                  {{"", fasttext},
                   {"", "__label__1 , a\n\"__label__b\",\"c \"\"d\"\"\"\ne;'__label__f'\n"},
                   {"exact_labels: true", "__label__a,b c\n"}}),
      rows_target("slots", "SLOTS",
                  {{"", "label:1 text:é text:2\tother:3\n"},
                   {"value_first: true", "1:label 7:text\n"},
                   {"delimiter: ',' columns: ['id', 'label']", "9,1,text:7\n"}}),
      rows_target("lines", "LINES",
                  {{"", "a café\rb\u00A0c\r"},
                   {"label_pattern: '^([A-Z]*):|x'", "A:b c\n"},
                   {"label_from: FILE_NAME", "a b\n"}}),
      rows_target("text", "TEXT",
                  {{"", " café \n\nb\n"},
                   {"encoding: 'UTF-8'", "é\n"},
                   {"encoding: 'SHIFT_JIS'", "\x93\xFA\x96\x7B\n"},
                   {"encoding: 'CP1258'", "a\xEC\n"},
                   {"encoding: 'UTF-16'", data::encoded("é\n", "UTF-16")},
                   {"encoding: 'UTF-7'", "+AOk-\n"}}),
      rows_target("any_format", "AUTO", {{"", "text|label\né|x\n"}, {"", jsonl}, {"", fasttext}}),
      {"sniffer",
       [] {
         return std::vector<std::string>{"Title\n\na;b\n1,5;\"x\ny\"\n2;z\n",
                                         "sep=^\n1^2\n",
                                         "1::2::3\n4::5::6\n",
                                         "9,1,a:1,b:2\n",
                                         "1:a 2:b\n",
                                         "1 2:0.5 7:1\n"};
       },
       sniff},
      {"tokenizers",
       [] {
         return std::vector<std::string>{"Don't stop, 3.5x!",
                                         "Straße ﬁ ㎡ e\u0301\u200D 日本 한 😀"};
       },
       tokenize},
  };
}

}  // namespace lockstep::fuzz
