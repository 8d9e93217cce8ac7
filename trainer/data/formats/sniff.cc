#include "trainer/data/formats/sniff.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "base/text.h"
#include "trainer/data/formats/conll_survey.h"
#include "trainer/data/formats/csv_reader.h"

namespace lockstep::data {
namespace {

using config::Data;
using Names = std::vector<std::string>;

/// How many lines at the start of a file show its format, and may come before its header.
constexpr size_t kOpeningLines = 100;
/// The share of lines that must be made of pairs. The others are malformed rows.
constexpr double kMostly = 0.9;

/// Of equally regular shapes the later one wins, since the earlier delimiters occur inside cells.
Names usual_delimiters() { return {",", "|", ";", "::", "\t"}; }

double share(size_t part, size_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

/// Whether the line so far `ahead` is there. Past the first with text, a silent pipe is not waited
/// for.
bool has_line(LineReader& lines, size_t ahead) {
  return (ahead <= lines.first_text() || !lines.has_paused(ahead)) && lines.peek(ahead) != nullptr;
}

/// A number, and then pairs whose indices do not repeat. Slots of ids may look the same, so the
/// indices must also ascend, unless the values have fractions.
bool is_libsvm(LineReader& lines) {
  size_t rows = 0;
  size_t fitting = 0;
  size_t pairs = 0;
  for (size_t ahead = 0; ahead < kOpeningLines && lines.peek(ahead) != nullptr; ++ahead) {
    std::string_view rest = lines.peek(ahead)->text;
    rest = trim(rest.substr(0, rest.find('#')));
    if (rest.empty()) continue;
    bool fits = parse_decimal(take_word(rest)).has_value();
    if (rest.starts_with("qid:")) take_word(rest);
    const bool has_fractions = rest.find('.') != kNowhere;
    for (std::set<int64_t> seen; fits && !rest.empty(); ++pairs) {
      const std::optional<int64_t> index = index_of_pair(take_word(rest));
      fits = index && seen.insert(*index).second && (has_fractions || *index == *seen.rbegin());
    }
    fitting += fits ? 1 : 0;
    if (++rows == 1 && (!fits || lines.bytes().is_pipe())) break;
  }
  return pairs > 0 && share(fitting, rows) >= kMostly;
}

/// The delimiters to try. Takes the line with which Excel names one.
Names take_delimiters(const Data& settings, LineReader& lines) {
  std::string known = chosen_delimiter(settings);
  const size_t ahead = lines.first_text();
  std::string_view text =
      lines.peek(ahead) != nullptr ? lines.peek(ahead)->text : std::string_view();
  if (text.starts_with('"')) text.remove_prefix(1);
  if (text.size() > 4 && ascii_lower(text.substr(0, 4)) == "sep=" && text[4] != '"' &&
      text.find_first_not_of(std::string{text[4], '"', ' ', ','}, 5) == kNowhere) {
    if (known.empty()) known = text[4];
    lines.skip_lines(ahead + 1);
  }
  return known.empty() ? usual_delimiters() : Names{known};
}

Record peek_record(LineReader& lines, size_t ahead, const std::string& delimiter,
                   size_t width = 0) {
  CsvReader reader(lines, delimiter, true);
  Record record{.delimiter = delimiter, .ahead = ahead};
  record.problem = reader.read(lines.peek(ahead)->text, ahead + 1, width);
  if (!record.problem.empty()) return record;
  record.line_count = reader.line_count();
  record.cells = reader.cells();
  for (size_t i = 0; i < record.cells.size(); ++i) {
    if (trim(record.cells[i]).empty()) continue;
    ++record.filled;
    record.used = i + 1;
  }
  return record;
}

/// The split of a line that names the most of `columns`, or else has the most cells, and how many
/// it names. Of equally good delimiters, the first wins.
std::pair<Record, size_t> best_split(LineReader& lines, size_t ahead, const Names& delimiters,
                                     const Names& columns) {
  std::pair<Record, size_t> best;
  for (const std::string& delimiter : delimiters) {
    Record record = peek_record(lines, ahead, delimiter);
    const size_t named = ColumnNames(record.cells).count_present(columns);
    if (std::pair(named, record.filled) > std::pair(best.second, best.first.filled)) {
      best = {std::move(record), named};
    }
  }
  return best;
}

/// Of equally frequent values, the largest.
template <typename Measure>
size_t most_frequent(const std::vector<Record>& records, Measure measure) {
  std::map<size_t, size_t, std::greater<>> counts;
  for (const Record& record : records) ++counts[std::invoke(measure, record)];
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })
      ->first;
}

size_t width_of(const Record& record) { return record.cells.size(); }

/// How many records come before the first that is about as full as most are.
size_t title_length(const std::vector<Record>& records, const CellJudge& judge) {
  const size_t width = most_frequent(records, width_of);
  // Where text holds unquoted delimiters, most rows are wider than the header, as they are wider
  // than a title. Then its names tell it from one, or else enough rows fit it and widths vary.
  constexpr size_t kEnoughRecords = 20;
  constexpr double kSomeFit = 0.1;
  constexpr double kWidthsAgree = 0.8;
  const auto share_with = [&](size_t cells) {
    return share(std::ranges::count(records, cells, width_of), records.size());
  };
  if (const Record& top = records[0];
      top.filled > 1 && top.filled == width_of(top) &&
      (std::ranges::count(top.cells, CellKind::kColumnName, judge) > 1 ||
       (records.size() > kEnoughRecords && share_with(top.filled) > kSomeFit &&
        share_with(width) < kWidthsAgree))) {
    return 0;
  }
  const size_t used = most_frequent(records, &Record::used);
  const size_t filled = most_frequent(records, &Record::filled);
  for (size_t i = 0; i < std::min(records.size(), kOpeningLines); ++i) {
    const Record& record = records[i];
    if (record.used >= used && record.filled + 1 >= filled) return i;
    if (width_of(record) >= width && record.filled > 2 && 2 * record.filled > filled) return i;
  }
  return 0;
}

Table table_under(LineReader& lines, const std::string& delimiter, const CellJudge& judge) {
  constexpr size_t kMostRecords = 3 * kOpeningLines;
  constexpr size_t kMostBytes = size_t{2} << 20;
  std::vector<Record> records;
  for (size_t ahead = lines.first_text(), bytes = 0;
       ahead < LineReader::kMostPeeked && records.size() < kMostRecords &&
       (bytes < kMostBytes || records.size() < 3) && has_line(lines, ahead);) {
    bytes += lines.peek(ahead)->text.size();
    Record record =
        peek_record(lines, ahead, delimiter, records.empty() ? 0 : width_of(records.back()));
    ahead += record.line_count;
    if (record.filled > 0 || !record.problem.empty()) records.push_back(std::move(record));
  }
  if (records.empty()) return {};
  const size_t all = records.size();
  records.erase(records.begin(), records.begin() + std::ptrdiff_t(title_length(records, judge)));
  const Record& top = records[0];
  if (top.used < 2 && most_frequent(records, &Record::used) < 2) return {records};
  // A line of title and a row that spills over each count half.
  size_t halves = all - records.size();
  for (const Record& record : records) {
    if (width_of(record) >= top.used) halves += record.used <= width_of(top) ? 2 : 1;
  }
  return {records, share(halves, 2 * all)};
}

Table most_regular(LineReader& lines, const Names& delimiters, const CellJudge& judge) {
  Table best;
  for (const std::string& delimiter : delimiters) {
    Table table = table_under(lines, delimiter, judge);
    if (best.records.empty() || (table.regularity > 0 && table.regularity >= best.regularity)) {
      best = std::move(table);
    }
  }
  return best;
}

/// Above 0 if the top cell of a column looks like its name, and below if like one of its values.
int header_evidence(const std::string& top, const Names& below, const CellJudge& judge) {
  constexpr int kProof = 1000;
  constexpr double kNearlyAll = 0.95;
  constexpr size_t kWordsOfSentence = 4;
  const CellKind kind = judge(top);
  if (kind == CellKind::kGap) return 0;
  if (kind == CellKind::kNumber) return -1;
  const size_t numbers = std::ranges::count(below, CellKind::kNumber, judge);
  if (numbers > 0 && share(numbers, below.size()) >= kNearlyAll) return kProof;
  if (std::ranges::count(below, top) > 0) return -3;
  if (kind == CellKind::kColumnName) return 2;
  if (2 * std::set(below.begin(), below.end()).size() <= below.size()) return 1;
  return split_list(top, ' ').size() >= kWordsOfSentence ? -2 : 0;
}

std::optional<Record> find_header(LineReader& lines, const Names& delimiters,
                                  const Names& columns) {
  const bool wants_several = std::set(columns.begin(), columns.end()).size() > 1;
  size_t widest_above = 0;
  const size_t first = lines.first_text();
  for (size_t ahead = first; ahead < first + kOpeningLines && has_line(lines, ahead); ++ahead) {
    auto [record, named] = best_split(lines, ahead, delimiters, columns);
    if (record.filled == 0) continue;
    // A row may hold one column's name by chance. Then only its shape or a gap shows that the
    // lines above it are a title, and not a table that lacks the column.
    const bool stands_out = record.filled > widest_above ||
                            lines.peek(ahead - 1)->text.find_first_not_of(" ,;|\t") == kNowhere;
    if (named == columns.size() && (wants_several || stands_out)) return record;
    widest_above = std::max(widest_above, record.filled);
  }
  const auto judge = [&](const std::string& cell) {
    return ColumnNames({cell}).count_present(columns) > 0 ? CellKind::kColumnName
                                                          : CellKind::kOther;
  };
  const Table table = most_regular(lines, delimiters, judge);
  return table.records.empty() ? std::nullopt : std::optional(table.records[0]);
}

/// For a table that `data.columns` describes: the one delimiter that gives its rows as many cells.
TableLayout given_layout(LineReader& lines, Names delimiters, const ReadRequest& request) {
  TableLayout layout{.delimiter = delimiters[0], .source = "data.columns"};
  Names names(request.settings->columns().begin(), request.settings->columns().end());
  const size_t first = lines.first_text();
  const auto record_under = [&](size_t ahead, const std::string& delimiter) {
    return peek_record(lines, ahead, delimiter, names.size());
  };
  size_t widest = 0;
  for (const std::string& delimiter : delimiters) {
    widest = std::max(widest, width_of(record_under(first, delimiter)));
  }
  // The first row speaks for all, so that no later one passes for sound by a stray delimiter.
  const std::vector<size_t> label = ColumnNames(names).find(request.settings->label());
  if (!request.is_training && widest > 0 && widest + 1 == names.size() && label.size() == 1) {
    names.erase(names.begin() + std::ptrdiff_t(label[0]));
    layout.source = "the first row, which has no label,";
  }
  layout.header = ColumnNames(names);
  if (names.size() == 1) return layout;

  const size_t tried = delimiters.size();
  for (size_t ahead = first;
       delimiters.size() > 1 && ahead < first + kOpeningLines && has_line(lines, ahead); ++ahead) {
    Names fitting = delimiters;
    std::erase_if(fitting, [&](const std::string& delimiter) {
      const Record record = record_under(ahead, delimiter);
      return width_of(record) < names.size() || record.filled > names.size();
    });
    if (std::ranges::count(fitting, "\t") > 0) fitting = {"\t"};
    if (!fitting.empty()) delimiters = fitting;
  }
  if (delimiters.size() == 1) layout.delimiter = delimiters[0];
  if (delimiters.size() == 1 || delimiters.size() == tried) return layout;
  throw error_at(lines.name(), lines.peek(first)->number,
                 fmt::format("both {} and {} split the rows into {} cells; set data.delimiter",
                             quote(delimiters[0]), quote(delimiters[1]), names.size()));
}

std::optional<SlotsShape> slots_under(LineReader& lines, const std::string& delimiter) {
  constexpr size_t kEnoughPairs = 100'000;
  const auto is_pair = [](std::string_view item) {
    const size_t colon = item.find(':');
    return colon != 0 && colon < item.size() - 1 && colon == item.rfind(':');
  };
  std::optional<size_t> leading;
  std::set<std::string_view> left;
  std::set<std::string_view> right;
  size_t rows = 0;
  size_t fitting = 0;
  size_t pairs = 0;
  for (size_t ahead = 0; rows < kOpeningLines && ahead < LineReader::kMostPeeked &&
                         pairs < kEnoughPairs && lines.peek(ahead) != nullptr;
       ++ahead) {
    std::vector<std::string_view> items;
    for (std::string_view rest = lines.peek(ahead)->text; !rest.empty();) {
      if (const auto item = take_item(rest, delimiter); !item.empty()) items.push_back(item);
    }
    if (items.empty()) continue;
    const auto first_pair = std::ranges::find_if(items, is_pair);
    if (++rows == 1 && first_pair == items.end()) return std::nullopt;
    const auto before = static_cast<size_t>(first_pair - items.begin());
    if (!leading) leading = before;
    if (before != leading || !std::all_of(first_pair, items.end(), is_pair)) continue;
    ++fitting;
    for (auto pair = first_pair; pair != items.end(); ++pair, ++pairs) {
      left.insert(pair->substr(0, pair->find(':')));
      right.insert(pair->substr(pair->find(':') + 1));
    }
  }
  // One pair to a line is rather a time of day, or a label such as LOC:city.
  if (!leading || share(fitting, rows) < kMostly || pairs <= fitting) return std::nullopt;
  // Slots recur, and values vary. And where only one side has words, those are the slots.
  const auto is_numeric = [](const std::set<std::string_view>& side) {
    return std::ranges::all_of(side, [](auto text) { return parse_decimal(text).has_value(); });
  };
  return SlotsShape{delimiter, *leading,
                    right.size() < left.size() && (is_numeric(left) || !is_numeric(right))};
}

}  // namespace

Data::Format format_of_name(const std::string& path) {
  std::string name = ascii_lower(path);
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  if (name.ends_with(".zst")) name.resize(name.size() - 4);
  if (name.ends_with(".csv")) return Data::CSV;
  if (name.ends_with(".tsv")) return Data::TSV;
  if (name.ends_with(".conll") || name.ends_with(".conllu")) return Data::CONLL;
  const bool is_json =
      name.ends_with(".json") || name.ends_with(".jsonl") || name.ends_with(".ndjson");
  return is_json ? Data::JSONL : Data::AUTO;
}

Data::Format evident_format(const Data& settings, LineReader& lines) {
  if (settings.format() != Data::AUTO) return settings.format();
  if (lines.is_parquet()) return Data::PARQUET;
  if (lines.is_json_array()) return Data::JSONL;
  const Line* line = lines.peek(lines.first_text());
  const std::string_view first = line != nullptr ? trim(line->text) : "";
  const bool opens_object = first.starts_with('{') && trim(first.substr(1)).starts_with('"');
  // An object may also be the first cell of a table.
  if (first == "[" || first == "{" ||
      (opens_object && first.find_last_of("{}[,") == first.size() - 1)) {
    return Data::JSONL;
  }
  if (settings.columns().empty() && !settings.has_delimiter() && !opens_object) {
    if (find_label(first, settings.exact_labels()) != kNowhere) return Data::FASTTEXT;
    if (is_libsvm(lines)) return Data::LIBSVM;
    if (!lines.bytes().is_pipe() && ConllSurvey(lines).is_evident()) return Data::CONLL;
  }
  const Data::Format named = format_of_name(lines.name());
  return named == Data::AUTO && opens_object ? Data::JSONL : named;
}

Data::Format detect_format(const Data& settings, LineReader& lines) {
  if (const Data::Format format = evident_format(settings, lines); format != Data::AUTO)
    return format;
  const size_t first = lines.first_text();
  if (lines.peek(first) == nullptr) throw error_at(lines.name(), 1, "the file is empty");
  if (lines.peek(first)->text.starts_with("sep=") || !settings.columns().empty() ||
      settings.has_delimiter()) {
    return Data::CSV;
  }
  // Any sentence may have commas, so a table must show itself by the names in its header.
  Names columns = {settings.label()};
  for (const config::Feature& feature : settings.feature()) {
    std::ranges::move(columns_of(feature), std::back_inserter(columns));
  }
  for (size_t ahead = first; ahead < first + kOpeningLines && has_line(lines, ahead); ++ahead) {
    const auto [record, named] = best_split(lines, ahead, usual_delimiters(), columns);
    if (named > (ahead == first ? 0 : 1)) return record.delimiter == "\t" ? Data::TSV : Data::CSV;
  }
  throw InputError(
      "cannot tell the format of {} from its name or first lines; set data.format to CSV, TSV, "
      "JSONL, FASTTEXT, LIBSVM, SLOTS, CONLL, LINES or TEXT",
      lines.name());
}

Data::Format detect_format(const Data& settings, const std::string& path) {
  if (settings.format() != Data::AUTO) return settings.format();
  return detect_format(settings, *open_telling_part(settings, path));
}

std::unique_ptr<LineReader> open_telling_part(const Data& settings, const std::string& path) {
  std::unique_ptr<LineReader> lines;
  for (const std::string& part : part_files(path)) {
    if (part == "-" || std::filesystem::is_other(part)) {
      throw InputError("{} is read more than once, so it must be a file, not a pipe",
                       part == "-" ? "the input" : part);
    }
    lines = std::make_unique<LineReader>(part, settings);
    if (lines->has_text()) break;
  }
  return lines;
}

void refuse_if_unused(const std::string& assignment, Data::Format format) {
  static const std::map<std::string, std::vector<Data::Format>> users = {
      {"data.columns", {Data::CSV, Data::TSV, Data::SLOTS, Data::CONLL}},
      {"data.delimiter", {Data::CSV, Data::TSV, Data::SLOTS}},
      {"data.extra_cells", {Data::CSV, Data::TSV}},
      {"data.value_first", {Data::SLOTS}},
      {"data.label_from", {Data::LINES}},
      {"data.label_pattern", {Data::LINES}}};
  const size_t equals = assignment.find('=');
  const auto found = users.find(assignment.substr(0, equals));
  const bool only_clears = equals + 1 == assignment.size();
  if (found == users.end() || only_clears || std::ranges::count(found->second, format) > 0) return;
  throw InputError(
      "{} does not apply to the input, which is read as {}; leave it out, or add data.format={}",
      quote(assignment), Data::Format_Name(format), Data::Format_Name(found->second[0]));
}

std::string chosen_delimiter(const Data& settings) {
  const std::string& text = settings.delimiter();
  if (text == "\\t") return "\t";  // As a shell passes it.
  if (text.empty() || text == "::") return text;
  if (text.size() > 1 || static_cast<signed char>(text[0]) <= 0 ||
      text.find_first_of("\"\r\n") != kNowhere) {
    throw InputError(
        "data.delimiter must be one ASCII character other than a quote or line break, or ::, not "
        "{}",
        quote(text));
  }
  return text;
}

bool is_usual_delimiter(const std::string& delimiter) {
  return std::ranges::count(usual_delimiters(), delimiter) > 0;
}

Table guess_table(const Data& settings, LineReader& lines, const CellJudge& judge) {
  // The rare delimiters are tried only on an irregular table, and have to fit almost every row.
  constexpr double kRegular = 0.7;
  constexpr double kAlmostExact = 0.98;
  const Names delimiters = take_delimiters(settings, lines);
  Table best = most_regular(lines, delimiters, judge);
  best.is_declared = delimiters.size() == 1;
  for (const char* rare : {"\x01", "\x1F", "^", "~", ":", " "}) {
    if (best.is_declared || best.regularity > kRegular) break;
    Table table = table_under(lines, rare, judge);
    if (table.regularity > kAlmostExact) best = std::move(table);
  }
  return best;
}

bool has_header(const Table& table, const CellJudge& judge) {
  const Names& top = table.records.at(0).cells;
  // A data frame without names numbers its columns, and a report may name its last ones by years.
  const auto ends_counting_from = [&](size_t column, int64_t number) {
    while (column < top.size() && top[column] == std::to_string(number++)) ++column;
    return column == top.size();
  };
  if (top.size() > 2) {
    const int64_t year = parse_integer(top[top.size() - 3]).value_or(0);
    if (ends_counting_from(0, 0) ||
        (year > 1800 && year < 2100 && ends_counting_from(top.size() - 3, year)))
      return true;
  }
  int64_t evidence = 0;
  for (size_t column = 0; column < top.size(); ++column) {
    Names below;
    for (const Record& record : table.records) {
      // Tables that were joined with `cat` repeat their header.
      if (record.cells == top || column >= width_of(record)) continue;
      if (judge(record.cells[column]) != CellKind::kGap) below.push_back(record.cells[column]);
    }
    evidence += header_evidence(top[column], below, judge);
  }
  return evidence >= 0;
}

std::optional<TableLayout> read_layout(LineReader& lines, const ReadRequest& request) {
  Names delimiters = take_delimiters(*request.settings, lines);
  if (request.format == Data::TSV) std::swap(delimiters.front(), delimiters.back());
  const size_t first = lines.first_text();
  if (lines.peek(first) == nullptr) return std::nullopt;

  if (!request.settings->columns().empty()) {
    // The file may have a header after all. Columns that are merely numbered do not show that.
    Names all = delimiters;
    std::ranges::move(usual_delimiters(), std::back_inserter(all));
    const auto [record, named] = best_split(lines, first, all, request.columns);
    const auto is_number = [](const std::string& name) { return parse_integer(name).has_value(); };
    if (named < request.columns.size() || std::ranges::all_of(request.columns, is_number)) {
      return given_layout(lines, delimiters, request);
    }
    delimiters = {record.delimiter};
  }

  const std::optional<Record> header = find_header(lines, delimiters, request.columns);
  if (!header) return std::nullopt;
  const Line& line = *lines.peek(header->ahead);
  if (!line.problem.empty()) throw error_at(lines.name(), line.number, line.problem);
  if (!header->problem.empty()) throw error_at(lines.name(), line.number, header->problem);
  TableLayout layout{header->delimiter, ColumnNames(header->cells), line.number};
  lines.skip_lines(header->ahead + header->line_count);
  return layout;
}

std::optional<SlotsShape> guess_slots(LineReader& lines) {
  const std::optional<SlotsShape> spaced = slots_under(lines, "");
  return spaced ? spaced : slots_under(lines, ",");
}

}  // namespace lockstep::data
