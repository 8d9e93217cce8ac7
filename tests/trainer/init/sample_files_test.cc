// What the sniffer makes of each kind of file, for init and then for the job that init describes.

#include "tests/trainer/data/formats/support/files.h"
#include "tests/trainer/init/guessing.h"
#include "trainer/init/layout.h"

namespace lockstep::init {
namespace {

constexpr int kRows = 40;

struct SampleFile {
  std::string name;
  std::string opening;
  /// A pattern of the row's number {0}, a label {1}, a sentence {2} and a digit {3}.
  std::string row;
  /// The format, the settings that a job needs, and the columns.
  std::string layout;
  /// Those of the first row.
  std::string cells;
  std::string closing;
};

std::vector<SampleFile> sample_files() {
  const std::string note = "note 1 about item 1";
  const std::string review = note + "|no";
  return {
      {"a.csv", "text,label\n", "{2},{1}", "CSV: text label", review},
      {"a.txt", "v1\tv2\n", "{2}\t{1}", "TSV: v1 v2", review},
      {"a.csv", "v1\tv2\n", "{2}, ok\t{1}", "TSV: v1 v2", note + ", ok|no"},
      {"a.tsv", "text;label\n", "{2};{1}", "CSV: text label", review},
      {"a", "text|label\n", "{2}|{1}", "CSV: text label", review},
      {"a", "text^label\n", "{2}^{1}", "CSV ^: text label", review},
      {"a", "", "{2}\x01{1}", "CSV \x01: c1 c2", review},
      {"a.csv", "", "{2},{1}", "CSV ,: c1 c2", review},
      {"a.csv", "", "{0},5;{3},25", "CSV ;: c1 c2", "1,5|1,25"},
      {"a.csv", "", "{0} 7;{3} 8;{3}", "CSV ;: c1 c2 c3", "1 7|1 8|1"},
      {"a.csv", "0,1,2\n", "{0},{3},7", "CSV: 0 1 2", "1|1|7"},
      {"a.csv", "sep=;\nv1;v2\n", "{2};{1}", "CSV: v1 v2", review},
      {"a.csv", "Reviews\n\nv1,v2\n", "{2},{1}", "CSV: v1 v2", review},
      {"a.csv", "Reviews;\n;\nv1;v2\n", "{2};{1}", "CSV: v1 v2", review},
      {"a.csv", "Made on Monday, by us\nv1;v2\n", "{2};{1}", "CSV: v1 v2", review},
      {"a.csv", "v1,v2,,,\n", "{1},\"{2}, ok\",,,", "CSV: v1 v2", "no|" + note + ", ok"},
      {"a.csv", ",text,label\n", "{0},\"{2}\nend\",{1}", "CSV: text label", note + "\nend|no"},
      {"a.tsv", "text\tlabel\n", "\"{2}\t{1}", "TSV: text label", "\"" + review},
      {"a.tsv", "", "{{\"k\": {0}}}\t{1}", "TSV \t: c1 c2", "{\"k\": 1}|no"},
      {"a.csv", "label,text\n", "__label__{1},{2}", "CSV: label text", "__label__no|" + note},
      {"a.data", "", "{0}\t{3}\t4\t88125094{3}", "TSV \t: c1 c2 c3 c4", "1|1|4|881250941"},
      {"a.dat", "", "{0}::{3}::4", "CSV ::: c1 c2 c3", "1|1|4"},
      {"a.dat", "", "{0}::Up, Up: {0}::{1}", "CSV ::: c1 c2 c3", "1|Up, Up: 1|no"},
      {"a.dat", "", "{0} {3} 0.5", "CSV  : c1 c2 c3", "1|1|0.5"},
      {"a.txt", "", "{0},10:1{3},{1}", "CSV ,: c1 c2 c3", "1|10:11|no"},
      {"a.csv", "", R"({{"a": {0}, "b": "{1}"}})", "JSONL: a b", "1|no"},
      {"a.json", "[\n", R"({{"a": {0}, "b": NaN}},)", "JSONL: a b", "1|", "]"},
      {"a", "", "{{\n  \"a\": {0},\n  \"b\": \"{1}\"\n}}", "JSONL: a b", "1|no"},
      {"a.txt", "", "__label__{1} {2}", "FASTTEXT: label text", "no|" + note},
      {"a.csv", "", "__label__{1} , {2}", "FASTTEXT: label text", "no|" + note},
      {"a.csv", "", "__label__{1},{2}", "FASTTEXT: label text", "no|" + note},
      {"a.tsv", "", "{2}\t__label__{1}", "FASTTEXT: label text", "no|" + note},
      {"a.svm", "", "{3} 2:0.{0} 1{0}:1", "LIBSVM: label pairs", "1|2:0.1+11:1"},
      {"a.csv", "# made by us\n", "-1 qid:1 {0}:1", "LIBSVM: label pairs", "-1|1:1"},
      {"a", "", "1 1{0}:0.5 2:0.{0}", "LIBSVM: label pairs", "1|11:0.5+2:0.1"},
      {"a", "", "click:{3} 1:{0} 2:9{0}", "SLOTS: click 1 2", "1|1|91"},
      {"a", "", "{3}:1 90{0}:3 80{0}:3", "SLOTS value_first: 1 3", "1|901+801"},
      {"a", "", "{3} 5:{0} 5:9{0}", "SLOTS: c1 5", "1|1+91"},
      {"a", "", "{0},{3},210:{0},216:9{0}", "SLOTS ,: c1 c2 210 216", "1|1|1|91"},
      {"a.txt", "", "{1} {2}{4}", "LINES: label text", "no|" + note},
      {"a.txt", "", "{2}{4}", "TEXT: text", note},
  };
}

std::string describe(const config::Data& settings, const Layout& layout) {
  return fmt::format("{}{}{}: {}", config::Data::Format_Name(settings.format()),
                     settings.has_delimiter() ? " " + settings.delimiter() : "",
                     settings.value_first() ? " value_first" : "", join(layout.columns, " "));
}

void expect_rows(const config::Data& settings, const Layout& layout, const SampleFile& sample) {
  data::RowReader reader(settings, settings.train(), layout.columns,
                         data::RowReader::Purpose::kTraining);
  int rows = 0;
  for (data::Row row; reader.next(row); ++rows) {
    ASSERT_EQ(row.problem, "");
    if (rows > 0) continue;
    std::vector<std::string> cells;
    for (const data::Cell& cell : row.cells) cells.push_back(join(cell, "+"));
    EXPECT_EQ(join(cells, "|"), sample.cells);
  }
  EXPECT_EQ(rows, kRows);
}

TEST(SampleFiles, HaveTheirLayoutAndAJobFindsTheSame) {
  for (const SampleFile& sample : sample_files()) {
    SCOPED_TRACE(sample.name + ": " + sample.opening + sample.row);
    const std::string content = lines_of(sample.opening, kRows, [&](int before) {
      const int i = before + 1;
      return fmt::format(fmt::runtime(sample.row), i, yes_or_no(i), sentence(i), i % 3,
                         i % 3 == 0 ? ", the end" : "");
    });
    const TemporaryDirectory scratch;
    Request request;
    request.data.set_train(write_file(scratch / sample.name, content + sample.closing));
    Proposal proposal;
    config::Data& settings = *proposal.job.mutable_data() = request.data;
    const Layout layout = guess_layout(request, proposal);
    EXPECT_EQ(describe(settings, layout), sample.layout);
    expect_rows(settings, layout, sample);

    // These three are read only on request.
    if (sample.layout.starts_with("SLOTS") || sample.layout.starts_with("LINES") ||
        sample.layout.starts_with("TEXT")) {
      continue;
    }
    settings.clear_format();
    settings.set_label(layout.columns[0]);
    settings.add_feature()->set_name(layout.columns[1]);
    expect_rows(settings, layout, sample);
  }
}

}  // namespace
}  // namespace lockstep::init
