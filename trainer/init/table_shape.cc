#include "trainer/init/table_shape.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "trainer/data/formats/csv_reader.h"
#include "trainer/data/formats/table_layout.h"
#include "trainer/init/columns.h"

namespace lockstep::init {
namespace {

/// Each wins a tie with those before it, which are likelier to occur inside text and numbers.
constexpr std::string_view kRivalsOfComma = "|;\t";
constexpr std::string_view kRareDelimiters = "\x01\x1F^~: ";

size_t filled_cells(const Record& record) {
  return std::ranges::count_if(record, [](const std::string& cell) { return !trim(cell).empty(); });
}

/// A record with broken quotes has no cells. Those whose cells are all empty are left out.
std::vector<Record> peek_records(data::LineReader& lines, char delimiter) {
  constexpr size_t kMostRecords = 3 * data::kMostOpeningLines;
  constexpr size_t kMostLines = 10'000;
  constexpr size_t kMostBytes = size_t{2} << 20;
  data::CsvReader reader(delimiter);
  std::vector<Record> records;
  size_t bytes = 0;
  for (size_t ahead = 0; ahead < kMostLines && records.size() < kMostRecords &&
                         (bytes < kMostBytes || records.size() < 3) &&
                         lines.peek(ahead) != nullptr;) {
    const std::string& line = lines.peek(ahead)->text;
    bytes += line.size();
    const auto later = [&](size_t i) { return i < kMostLines ? lines.peek(ahead + i) : nullptr; };
    const size_t width = records.empty() ? 0 : records.back().size();
    if (reader.read(line, later, width) != data::CsvReader::Outcome::kSound) {
      records.emplace_back();
      ++ahead;
      continue;
    }
    if (Record record = reader.cells(); filled_cells(record) > 0) {
      records.push_back(std::move(record));
    }
    ahead += reader.line_count();
  }
  return records;
}

/// Of equally frequent values, the largest.
size_t most_frequent(const std::vector<Record>& records, size_t (*measure)(const Record&)) {
  std::map<size_t, size_t, std::greater<>> counts;
  for (const Record& record : records) ++counts[measure(record)];
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })
      ->first;
}

size_t cell_count(const Record& record) { return record.size(); }

/// Up to the last cell that is not empty.
size_t used_cells(const Record& record) {
  size_t count = record.size();
  while (count > 0 && trim(record[count - 1]).empty()) --count;
  return count;
}

/// Where text holds unquoted delimiters, most rows may be wider than the header, as they are wider
/// than a title. Then its names tell it from one, or else the rows that do fit it.
bool starts_with_narrow_header(const std::vector<Record>& records, size_t usual_width) {
  const Record& first = records[0];
  if (first.size() < 2 || filled_cells(first) < first.size()) return false;
  if (std::ranges::count_if(first, is_usual_name) > 1) return true;
  const auto share_with = [&](size_t cells) {
    return static_cast<double>(std::ranges::count(records, cells, cell_count)) /
           static_cast<double>(records.size());
  };
  return records.size() > 20 && share_with(first.size()) > 0.1 && share_with(usual_width) < 0.8;
}

/// The index of the first record that is no part of a title.
size_t first_of_table(const std::vector<Record>& records) {
  const size_t width = most_frequent(records, cell_count);
  if (starts_with_narrow_header(records, width)) return 0;
  const size_t used = most_frequent(records, used_cells);
  const size_t filled = most_frequent(records, filled_cells);
  for (size_t i = 0; i < std::min(records.size(), data::kMostOpeningLines); ++i) {
    const bool is_full = used_cells(records[i]) >= used && filled_cells(records[i]) + 1 >= filled;
    const bool has_gaps = records[i].size() >= width && filled_cells(records[i]) > 2 &&
                          2 * filled_cells(records[i]) > filled;
    if (is_full || has_gaps) return i;
  }
  return 0;
}

TableShape shape_under(data::LineReader& lines, char delimiter) {
  TableShape shape{delimiter, peek_records(lines, delimiter)};
  if (shape.records.empty()) return shape;
  const size_t title = first_of_table(shape.records);
  const auto all = static_cast<double>(shape.records.size());
  shape.records.erase(shape.records.begin(), shape.records.begin() + std::ptrdiff_t(title));
  const Record& first = shape.records[0];
  if (used_cells(first) < 2 && most_frequent(shape.records, used_cells) < 2) return shape;

  // A line of title and a row that spills over each count half.
  double fitting = 0.5 * static_cast<double>(title);
  for (const Record& record : shape.records) {
    if (record.size() < used_cells(first)) continue;
    fitting += used_cells(record) <= first.size() ? 1 : 0.5;
  }
  shape.regularity = fitting / all;
  return shape;
}

}  // namespace

TableShape guess_table_shape(data::LineReader& lines, std::optional<char> known) {
  if (known) return shape_under(lines, *known);
  TableShape best = shape_under(lines, ',');
  for (const char delimiter : kRivalsOfComma) {
    TableShape shape = shape_under(lines, delimiter);
    if (shape.regularity > 0 && shape.regularity >= best.regularity) best = std::move(shape);
  }
  for (const char delimiter : kRareDelimiters) {
    if (best.regularity > 0.7) break;
    TableShape shape = shape_under(lines, delimiter);
    if (shape.regularity > 0.98) best = std::move(shape);
  }
  return best;
}

}  // namespace lockstep::init
