#include "trainer/data/formats/format_detection.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/text.h"
#include "trainer/data/formats/table_layout.h"

namespace lockstep::data {
namespace {

using Format = config::Data::Format;

InputError unknown_format(const std::string& path) {
  return InputError(
      "cannot tell the format of {} from its name or first line; set data.format to CSV, TSV, "
      "JSONL, FASTTEXT, SLOTS, LINES or TEXT",
      path);
}

Format format_by_content(const config::Data& settings, LineReader& lines) {
  lines.skip_blank_lines();
  if (lines.peek(0) == nullptr) throw error_at(lines.name(), 1, "the file is empty");
  const std::string_view first = trim(lines.peek(0)->text);
  if (const Format format = format_of_line(first); format != config::Data::AUTO) return format;
  if (first.starts_with("sep=") || !settings.columns().empty() || settings.has_delimiter()) {
    return config::Data::CSV;
  }

  // Any sentence may have commas, so a table must show itself by the names in its header.
  std::vector<std::string> columns = {settings.label()};
  for (const config::Feature& feature : settings.feature()) {
    std::ranges::move(columns_of(feature), std::back_inserter(columns));
  }
  for (size_t ahead = 0; ahead < kMostOpeningLines && lines.peek(ahead) != nullptr; ++ahead) {
    if (const auto delimiter = peek_header(lines, ahead, columns, ahead == 0 ? 1 : 2)) {
      return delimiter == '\t' ? config::Data::TSV : config::Data::CSV;
    }
  }
  throw unknown_format(lines.name());
}

/// The first part that is not empty, or else the first.
const std::string& telling_part(const std::vector<std::string>& parts) {
  const auto filled = std::ranges::find_if(parts, [](const std::string& part) {
    std::error_code ignored;
    return std::filesystem::file_size(part, ignored) != 0;
  });
  return filled == parts.end() ? parts[0] : *filled;
}

}  // namespace

Format detect_format(const config::Data& settings, const std::string& path) {
  if (settings.format() != config::Data::AUTO) return settings.format();
  const std::string part = telling_part(part_files(path));
  if (const Format format = format_of_name(part); format != config::Data::AUTO) return format;
  // To look into a pipe would take its rows away.
  if (part == "-" || std::filesystem::is_other(part)) throw unknown_format(part);
  LineReader lines(part, settings);
  return format_by_content(settings, lines);
}

Format detect_format(const config::Data& settings, LineReader& lines) {
  if (settings.format() != config::Data::AUTO) return settings.format();
  const Format format = format_of_name(lines.name());
  return format != config::Data::AUTO ? format : format_by_content(settings, lines);
}

void refuse_if_unused(const std::string& assignment, Format format) {
  using config::Data;
  static const std::map<std::string, std::vector<Format>> users = {
      {"data.columns", {Data::CSV, Data::TSV, Data::SLOTS}},
      {"data.delimiter", {Data::CSV, Data::TSV}},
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

Format format_of_line(std::string_view line) {
  line = trim(line);
  if (line.starts_with(kLabelPrefix)) return config::Data::FASTTEXT;
  const bool opens_object = line.starts_with('{') && trim(line.substr(1)).starts_with('"');
  return opens_object ? config::Data::JSONL : config::Data::AUTO;
}

}  // namespace lockstep::data
