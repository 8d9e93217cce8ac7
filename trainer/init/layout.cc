#include "trainer/init/layout.h"

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "base/wording.h"
#include "trainer/data/formats/format_detection.h"
#include "trainer/data/formats/table_layout.h"
#include "trainer/init/columns.h"
#include "trainer/init/config_text.h"
#include "trainer/init/header.h"
#include "trainer/init/plain_lines.h"
#include "trainer/init/sample.h"
#include "trainer/init/slots_shape.h"

namespace lockstep::init {
namespace {

using config::Data;

/// At the first line that is not blank, in the first part that has one.
std::unique_ptr<data::LineReader> open_at_content(const Data& settings) {
  const std::vector<std::string> parts = data::part_files(settings.train());
  for (const std::string& part : parts) {
    if (part == "-" || std::filesystem::is_other(part)) {
      throw InputError("training reads its data more than once, so {} must be a file, not a pipe",
                       part == "-" ? "the input" : part);
    }
  }
  for (const std::string& part : parts) {
    auto lines = std::make_unique<data::LineReader>(part, settings);
    if (settings.format() == Data::TEXT) lines->set_longest_line(data::LineReader::kLongestText);
    lines->skip_blank_lines();
    if (lines->peek(0) != nullptr) return lines;
  }
  throw InputError("{} is empty", settings.train());
}

/// AUTO if neither the user, nor the name, nor the first line says.
Data::Format evident_format(const Data& settings, data::LineReader& lines) {
  if (settings.format() != Data::AUTO) return settings.format();
  const std::string_view first = trim(lines.peek(0)->text);
  const Data::Format shown = data::format_of_line(first);
  if (shown != Data::AUTO) return shown;
  // The reader of JSON Lines has advice for one document that spans the file.
  if (first == "[" || first == "{" || first.starts_with("[{")) return Data::JSONL;
  return data::format_of_name(lines.name());
}

void number_columns(size_t count, Data& settings) {
  for (size_t i = 1; i <= count; ++i) settings.add_columns(fmt::format("c{}", i));
}

Layout keyed_layout(const Request& request, Proposal& proposal) {
  const Data& settings = proposal.job.data();
  data::RowReader reader(settings, settings.train(), {}, data::RowReader::Purpose::kPrediction);
  std::string problem = settings.train() + " has no row with a value or a flat array of values";
  bool has_problem = false;
  read_spread(reader, request.most_bytes, [&](const data::Row& row) {
    if (row.problem.empty() || std::exchange(has_problem, true)) return;
    problem = data::error_at(reader.parts()[row.part], row.line, row.problem).what();
  });
  Layout layout;
  std::vector<std::string> nested;
  for (const data::Key& key : reader.other_keys()) {
    if (key.name.empty() || key.shape == data::Key::Shape::kObject) continue;
    (key.shape == data::Key::Shape::kValues ? layout.columns : nested).push_back(key.name);
  }
  if (layout.columns.empty()) throw InputError("{}", problem);
  if (!nested.empty()) {
    proposal.tell("data.feature[0]",
                  fmt::format("Left out {}: arrays of objects or of arrays cannot be read.",
                              quote_some(nested)));
  }
  return layout;
}

Layout slots_layout(const SlotsShape& shape, const Request& request, Proposal& proposal) {
  Data& settings = *proposal.job.mutable_data();
  settings.set_format(Data::SLOTS);
  if (shape.has_commas && !settings.has_delimiter()) settings.set_delimiter(",");
  if (shape.value_first && !settings.has_value_first()) settings.set_value_first(true);
  if (settings.columns().empty()) number_columns(shape.leading_values, settings);
  proposal.tell(
      "data.format",
      fmt::format("Lines of {} pairs{}.", settings.value_first() ? "value:slot" : "slot:value",
                  settings.columns().empty()
                      ? ""
                      : ", after " + counted(settings.columns_size(), "value")));
  return keyed_layout(request, proposal);
}

/// A job finds its columns by name, so it cannot read those without one of their own.
Layout named_columns(Record header, Proposal& proposal) {
  Layout layout;
  while (header.size() > 1 && trim(header.back()).empty()) {
    header.pop_back();
    layout.has_spare_columns = true;
  }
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
  if (layout.columns.empty()) {
    throw InputError("no column of {} has a name of its own", proposal.job.data().train());
  }
  return layout;
}

Layout table_layout(const TableShape& shape, const Request& request, Proposal& proposal) {
  constexpr size_t kMostColumns = 10'000;
  Data& settings = *proposal.job.mutable_data();
  if (shape.records.empty()) throw InputError("{} has no row of data", settings.train());
  const Record& top = shape.records[0];
  if (top.empty() || top.size() > kMostColumns) {
    throw InputError("the first row of {} has {}", settings.train(),
                     top.empty() ? "a quoted cell that is not closed properly"
                                 : fmt::format("more than {} columns", kMostColumns));
  }
  settings.set_format(shape.delimiter == '\t' ? Data::TSV : Data::CSV);
  const bool names_label = request.label && !parse_integer(*request.label) &&
                           !data::ColumnNames(top).find(*request.label).empty();
  const bool is_named_by_user = !settings.columns().empty();
  const bool has_header = !is_named_by_user && (names_label || starts_with_header(shape.records));
  if (!has_header || data::kDelimiters.find(shape.delimiter) == std::string_view::npos) {
    settings.set_delimiter(std::string(1, shape.delimiter));
  }
  if (!has_header && !is_named_by_user) number_columns(top.size(), settings);
  std::string naming = has_header ? "a header" : "no header, so its columns are numbered";
  if (is_named_by_user) naming = "the columns that were given";
  proposal.tell("data.format", fmt::format("A table with {} between cells and {}.",
                                           quote(std::string(1, shape.delimiter)), naming));
  Layout layout = named_columns(
      has_header ? top : Record(settings.columns().begin(), settings.columns().end()), proposal);
  layout.delimiter = shape.delimiter;
  return layout;
}

/// Prose has commas too, so a file that is not named as a table must be regular or have a header.
bool is_table(const TableShape& shape, const Request& request) {
  if (request.data.has_delimiter() || !request.data.columns().empty()) return true;
  if (shape.regularity < 0.5) return false;
  const bool has_known_name = std::ranges::any_of(shape.records[0], [&](const std::string& cell) {
    return shape.delimiter != ' ' && (cell == request.label || is_usual_name(cell));
  });
  if (has_known_name && starts_with_header(shape.records)) return true;
  return request.task != config::Task::kNextToken && shape.regularity > 0.95 &&
         shape.records.size() > 2;
}

}  // namespace

Layout guess_layout(const Request& request, Proposal& proposal) {
  Data& settings = *proposal.job.mutable_data();
  const std::unique_ptr<data::LineReader> lines = open_at_content(settings);
  const Data::Format format = evident_format(settings, *lines);
  switch (format) {
    case Data::JSONL:
      settings.set_format(format);
      proposal.tell("data.format", "A JSON object on each line.");
      return keyed_layout(request, proposal);
    case Data::FASTTEXT:
      settings.set_format(format);
      proposal.tell("data.format", "Lines of text, each with a __label__ word.");
      return {.columns = {"label", "text"}};
    case Data::LINES:
    case Data::TEXT: return plain_lines_layout(request, proposal);
    case Data::SLOTS:
      return slots_layout(guess_slots_shape(*lines).value_or(SlotsShape()), request, proposal);
    default: break;
  }
  if (format == Data::AUTO) {
    if (const auto slots = guess_slots_shape(*lines))
      return slots_layout(*slots, request, proposal);
  }
  std::optional<char> delimiter = data::chosen_delimiter(settings);
  const std::optional<char> declared = data::read_sep_line(*lines);
  if (!delimiter) delimiter = declared;
  const TableShape shape = guess_table_shape(*lines, delimiter);
  if (format != Data::AUTO || declared || is_table(shape, request)) {
    return table_layout(shape, request, proposal);
  }
  return plain_lines_layout(request, proposal);
}

}  // namespace lockstep::init
