#include "trainer/init/layout.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "trainer/data/formats/conll_survey.h"
#include "trainer/data/formats/sniff.h"
#include "trainer/data/labels.h"
#include "trainer/data/numbers.h"
#include "trainer/init/columns.h"
#include "trainer/init/config_text.h"
#include "trainer/init/parquet_layout.h"
#include "trainer/init/sample.h"

namespace lockstep::init {
namespace {

using config::Data;
using data::CellKind;

CellKind kind_of_cell(const std::string& cell) {
  if (data::is_missing(cell)) return CellKind::kGap;
  if (data::as_number(cell, data::Notation::kPoint) ||
      (cell.find_first_of(",.") != std::string::npos &&
       data::as_number(cell, data::Notation::kComma))) {
    return CellKind::kNumber;
  }
  return is_usual_name(cell) ? CellKind::kColumnName : CellKind::kOther;
}

void tell_format(Data::Format format, std::string description, Proposal& proposal) {
  proposal.job.mutable_data()->set_format(format);
  proposal.tell("data.format", std::move(description));
}

void number_columns(size_t count, Data& settings) {
  for (size_t i = 1; i <= count; ++i) settings.add_columns(fmt::format("c{}", i));
}

Layout keyed_layout(const Request& request, Proposal& proposal) {
  const Data& settings = proposal.job.data();
  data::RowReader reader(settings, settings.train(), {}, data::RowReader::Purpose::kPrediction);
  std::string problem;
  read_strided(reader, request.most_bytes, [&](const data::Row& row) {
    if (row.problem.empty() || !problem.empty()) return;
    problem = data::error_at(reader.parts()[row.part], row.line, row.problem).what();
  });
  Layout layout;
  std::vector<std::string> nested;
  for (const data::Key& key : reader.other_keys()) {
    if (key.name.empty() || key.shape == data::Key::Shape::kObject) continue;
    (key.shape == data::Key::Shape::kValues ? layout.columns : nested).push_back(key.name);
  }
  if (layout.columns.size() < 2 && !problem.empty()) throw InputError("{}", problem);
  if (layout.columns.empty()) {
    throw InputError(
        "{} has no row with a value or a flat array of values{}", settings.train(),
        nested.empty() ? "" : "; `jq .KEY` takes the rows out of " + quote_some(nested));
  }
  if (!nested.empty()) {
    proposal.tell("data.feature[0]",
                  fmt::format("Left out {}: arrays of objects or of arrays cannot be read.",
                              quote_some(nested)));
  }
  return layout;
}

Layout slots_layout(const data::SlotsShape& shape, const Request& request, Proposal& proposal) {
  Data& settings = *proposal.job.mutable_data();
  if (!shape.delimiter.empty() && !settings.has_delimiter())
    settings.set_delimiter(shape.delimiter);
  if (shape.value_first && !settings.has_value_first()) settings.set_value_first(true);
  if (settings.columns().empty()) number_columns(shape.leading_values, settings);
  const int values = settings.columns_size();
  tell_format(
      Data::SLOTS,
      fmt::format("Lines of {} pairs{}.", settings.value_first() ? "value:slot" : "slot:value",
                  values == 0 ? "" : ", after " + counted(values, "value")),
      proposal);
  return keyed_layout(request, proposal);
}

/// A job finds its columns by name, so it cannot read those without one of their own.
Layout named_columns(std::vector<std::string> header, char delimiter, Proposal& proposal) {
  Layout layout{.delimiter = delimiter};
  while (header.size() > 1 && trim(header.back()).empty()) header.pop_back();
  for (size_t i = 0; i < header.size(); ++i) {
    const bool is_unnamed = trim(header[i]).empty();
    if (!is_unnamed && std::ranges::count(header, header[i]) == 1) {
      layout.columns.push_back(header[i]);
      continue;
    }
    proposal.tell("data.feature[0]",
                  fmt::format("Left out column {}: {}.", i + 1,
                              is_unnamed ? "it has no name"
                                         : "another is named " + quote(header[i]) + " too"));
  }
  if (!layout.columns.empty()) return layout;
  throw InputError("no column of {} has a name of its own", proposal.job.data().train());
}

Layout table_layout(const data::Table& table, const Request& request, Proposal& proposal) {
  constexpr size_t kMostColumns = 10'000;
  Data& settings = *proposal.job.mutable_data();
  if (table.records.empty()) throw InputError("{} has no row of data", settings.train());
  const data::Record& top = table.records[0];
  if (!top.problem.empty()) throw InputError("{}, first row: {}", settings.train(), top.problem);
  if (top.cells.size() > kMostColumns) {
    throw InputError("{} has more than {} columns", settings.train(), kMostColumns);
  }
  const bool names_label = request.label && !parse_integer(*request.label) &&
                           !data::ColumnNames(top.cells).find(*request.label).empty();
  const bool is_named_by_user = !settings.columns().empty();
  const bool has_header =
      !is_named_by_user && (names_label || data::has_header(table, kind_of_cell));
  if (!has_header || !data::is_usual_delimiter(top.delimiter))
    settings.set_delimiter(top.delimiter);
  if (!has_header && !is_named_by_user) number_columns(top.cells.size(), settings);
  std::string naming = has_header ? "a header" : "no header, so its columns are numbered";
  if (is_named_by_user) naming = "the columns that were given";
  tell_format(top.delimiter == "\t" ? Data::TSV : Data::CSV,
              fmt::format("A table with {} between cells and {}.", quote(top.delimiter), naming),
              proposal);
  return named_columns(
      has_header ? top.cells : std::vector(settings.columns().begin(), settings.columns().end()),
      top.delimiter[0], proposal);
}

/// Prose has commas too, so a file that is not named as a table must be regular or have a header.
bool is_table(const data::Table& table, const Request& request) {
  constexpr double kRegularWithHeader = 0.5;
  constexpr double kRegularWithout = 0.95;
  if (table.is_declared || !request.data.columns().empty()) return true;
  if (table.regularity < kRegularWithHeader) return false;
  const data::Record& top = table.records[0];
  const bool has_known_name = std::ranges::any_of(top.cells, [&](const std::string& cell) {
    return top.delimiter != " " && (cell == request.label || is_usual_name(cell));
  });
  if (has_known_name && data::has_header(table, kind_of_cell)) return true;
  return request.task != config::Task::kNextToken && table.regularity > kRegularWithout &&
         table.records.size() > 2;
}

/// Labels are few, each starts many lines, and unlike "the" they hardly occur later in a line.
bool first_words_are_labels(const Request& request) {
  constexpr int64_t kRowsPerLabel = 10;
  constexpr int64_t kWordsPerRecurrence = 50;
  Data settings = request.data;
  settings.set_format(Data::TEXT);
  const Sample sample = take_sample(settings, {"text"}, request.most_bytes);
  std::set<std::string_view> first_words;
  std::vector<std::string_view> rests;
  for (const data::Cell& cell : sample.columns[0].cells) {
    if (!cell.empty()) first_words.insert(data::take_word(rests.emplace_back(cell[0])));
  }
  int64_t later_words = 0;
  int64_t recurrences = 0;
  for (std::string_view rest : rests) {
    for (; !rest.empty(); ++later_words) {
      recurrences += first_words.contains(data::take_word(rest)) ? 1 : 0;
    }
  }
  return first_words.size() > 1 && kRowsPerLabel * std::ssize(first_words) <= sample.rows() &&
         kWordsPerRecurrence * recurrences < later_words;
}

/// A comma ends the label in `__label__good,fine food`, but not in `__label__Salem,OR fine food`.
/// Words that start texts are many, so if what follows it makes only a few more labels, that is
/// open.
void refuse_marks_inside_labels(const Request& request, const Proposal& proposal) {
  constexpr size_t kMostSplits = 3;
  const Data& settings = proposal.job.data();
  const auto count_labels = [&](bool are_exact) {
    Data tried = settings;
    tried.set_exact_labels(are_exact);
    const Sample sample = take_sample(tried, {"label"}, request.most_bytes);
    const std::set spellings(sample.columns[0].cells.begin(), sample.columns[0].cells.end());
    std::set<std::string> keys;
    for (const data::Cell& cell : spellings) keys.insert(data::label_key(join(cell)));
    return keys.size();
  };
  const size_t cut = count_labels(false);
  if (const size_t whole = count_labels(true); whole <= cut || whole > kMostSplits * cut) return;
  throw InputError(
      "in {}, a comma, semicolon or quote may be part of a label or may end it; add "
      "data.exact_labels=true if it is part of it, or else data.exact_labels=false",
      settings.train());
}

/// LINES if the first words or the files' names are labels, and otherwise TEXT.
Layout plain_lines_layout(const Request& request, Proposal& proposal) {
  Data& settings = *proposal.job.mutable_data();
  const bool is_language = request.task == config::Task::kNextToken;
  if (settings.format() == Data::LINES && is_language) {
    throw InputError(
        "--task language_model reads whole lines, so it takes data.format=TEXT, not LINES");
  }
  const bool wants_label = request.label || request.task || settings.format() == Data::LINES ||
                           settings.has_label_from() || settings.has_label_pattern();
  const bool has_parts = data::part_files(settings.train()).size() > 1;
  if (settings.format() == Data::TEXT || is_language ||
      (!wants_label && !first_words_are_labels(request))) {
    const std::string hint = fmt::format(" If {} is a label, add --task classification.",
                                         has_parts ? "each file's name" : "each line's first word");
    tell_format(Data::TEXT, "Plain text." + (request.task ? "" : hint), proposal);
    return {.columns = {"text"}};
  }
  if (has_parts && !settings.has_label_from() && !first_words_are_labels(request)) {
    settings.set_label_from(Data::FILE_NAME);
  }
  const char* place = settings.label_from() == Data::FILE_NAME ? "file's name" : "first word";
  tell_format(Data::LINES, fmt::format("Lines of text, each labelled by its {}.", place), proposal);
  return {.columns = {"label", "text"}};
}

/// With the user's word for the task or the columns, less evidence will do than a reader needs.
bool is_meant_as_conll(const Request& request, data::LineReader& lines) {
  const data::ConllSurvey survey(lines);
  if (request.task == config::Task::kTagging)
    return survey.sentences > 1 && survey.words > survey.sentences;
  return !request.task && std::cmp_equal(survey.width, request.data.columns_size()) &&
         survey.is_evident();
}

}  // namespace

Layout guess_layout(const Request& request, Proposal& proposal) {
  const Data& settings = request.data;
  const auto lines = data::open_telling_part(settings, settings.train());
  if (!lines->has_text()) throw InputError("{} is empty", settings.train());
  Data::Format format = data::evident_format(settings, *lines);
  if (settings.format() == Data::AUTO && (format == Data::AUTO || format == Data::TSV) &&
      is_meant_as_conll(request, *lines)) {
    format = Data::CONLL;
  }
  switch (format) {
    case Data::JSONL:
      tell_format(format, "A JSON object for each row.", proposal);
      return keyed_layout(request, proposal);
    case Data::PARQUET:
      tell_format(format, "A Parquet table.", proposal);
      return parquet_layout(lines->bytes(), request, proposal);
    case Data::FASTTEXT:
      tell_format(format, "Lines of text, each with a __label__ word.", proposal);
      if (!settings.has_exact_labels()) refuse_marks_inside_labels(request, proposal);
      return {.columns = {"label", "text"}};
    case Data::LIBSVM:
      tell_format(format, "Lines of a label and index:value pairs.", proposal);
      return {.columns = {"label", "pairs"}};
    case Data::CONLL:
      tell_format(format, "A word and its tag on each line, and a blank line after each sentence.",
                  proposal);
      if (settings.columns().empty()) return {.columns = {"text", "label"}};
      return {.columns = {settings.columns().begin(), settings.columns().end()}};
    case Data::LINES:
    case Data::TEXT: return plain_lines_layout(request, proposal);
    case Data::SLOTS:
      return slots_layout(data::guess_slots(*lines).value_or(data::SlotsShape()), request,
                          proposal);
    default: break;
  }
  if (const auto slots = format == Data::AUTO ? data::guess_slots(*lines) : std::nullopt) {
    return slots_layout(*slots, request, proposal);
  }
  const data::Table table = data::guess_table(settings, *lines, kind_of_cell);
  if (format != Data::AUTO || is_table(table, request))
    return table_layout(table, request, proposal);
  return plain_lines_layout(request, proposal);
}

}  // namespace lockstep::init
