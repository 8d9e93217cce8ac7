#include "trainer/data/formats/parquet_file.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/process.h"
#include "base/text.h"
#include "trainer/data/formats/line_reader.h"

namespace lockstep::data {
namespace {

const LockstepParquet& installed_parquet_module() {
  static const LockstepParquet& module = []() -> const LockstepParquet& {
    const std::string name = "liblockstep_parquet.so";
    const auto beside = std::filesystem::path(executable_path()).parent_path() / "../lib" / name;
    std::error_code ignored;
    return load_parquet_module(std::filesystem::exists(beside, ignored) ? beside.string() : name);
  }();
  return module;
}

/// Arrow's own words for these faults name the symptom.
void check_parquet_frame(const ByteReader& bytes) {
  if (bytes.is_pipe()) {
    throw InputError("{} is a pipe, and Parquet is read from its end; save it as a file first",
                     bytes.name());
  }
  if (bytes.is_packed()) {
    throw InputError("{} is packed with gzip or zstd; unpack it, since Parquet is read in place",
                     bytes.name());
  }
  const auto signature_at = [&](uint64_t offset) {
    std::string signature(4, '\0');
    read_at(bytes.file(), bytes.name(), static_cast<int64_t>(offset), signature);
    return signature;
  };
  if (signature_at(0) == "PARE") throw InputError("{} is encrypted Parquet", bytes.name());
  if (signature_at(0) != "PAR1") {
    throw InputError("{} is {}, and so is no Parquet file", bytes.name(),
                     bytes.size() == 0 ? "empty" : "without \"PAR1\" at its start");
  }
  if (bytes.size() < 12 || signature_at(bytes.size() - 4) != "PAR1") {
    throw InputError("{} is cut short or still being written: it lacks Parquet's footer",
                     bytes.name());
  }
}

/// One line, without the raw bytes that a message about damage may quote.
std::string printable_cause(std::string_view message) {
  constexpr size_t kLongestCause = 200;
  std::string cause(trim(message.substr(0, std::min(message.find('\n'), kLongestCause))));
  std::ranges::replace_if(cause, [](signed char byte) { return byte < ' '; }, '?');
  return cause;
}

}  // namespace

const LockstepParquet& load_parquet_module(const std::string& path) {
  const SharedLibrary library(
      path,
      "Parquet needs Apache Arrow. With the wheel, install its extra: pip install "
      "\"WHEEL[parquet]\". From source, run scripts/fetch_arrow.sh, and build again");
  return *library.find<decltype(lockstep_parquet_1)>("lockstep_parquet_1")();
}

ParquetFile::ParquetFile(const ByteReader& bytes) : bytes_(bytes) {
  check_parquet_frame(bytes);
  try {
    module_ = &installed_parquet_module();
  } catch (const InputError& error) {
    throw error_at(bytes.name(), 0, error.what());
  }
  LockstepParquetFile* opened = nullptr;
  LockstepParquetDescription about{};
  const char* failure = module_->open(bytes.file().get(), &opened, &about);
  file_ = {opened, module_->close};
  check(failure, 0);
  group_starts_ = std::span(about.group_starts, about.group_count + 1);
  for (const LockstepParquetColumn& column : std::span(about.columns, about.column_count)) {
    if (!is_valid_utf8(column.name)) check("a column's name is not UTF-8", 0);
    columns_.push_back({column.name, printable_cause(column.type), column.kind});
  }
  mark_index(about.pandas_metadata);
}

void ParquetFile::mark_index(const char* pandas_metadata) {
  const auto metadata = nlohmann::json::parse(pandas_metadata, nullptr, false);
  const auto names = metadata.find("index_columns");
  for (Column& column : columns_) {
    // Other programs copy the column of a nameless index, and drop the metadata.
    column.is_index = column.name.starts_with("__index_level_") ||
                      (names != metadata.end() &&
                       std::find(names->begin(), names->end(), column.name) != names->end());
  }
}

void ParquetFile::check(const char* failure, int64_t line) const {
  bytes_.check_unchanged();
  if (failure == nullptr) return;
  throw error_at(
      bytes_.name(), line,
      fmt::format("the Parquet {} is damaged or cannot be read: {}",
                  line == 0 ? "footer" : "data from this row on", printable_cause(failure)));
}

int64_t ParquetFile::group_start(int64_t row) const {
  return *(std::ranges::upper_bound(group_starts_, row) - 1);
}

void ParquetFile::select(std::vector<int32_t> columns) {
  std::ranges::sort(columns);
  columns.erase(std::ranges::unique(columns).begin(), columns.end());
  places_.resize(columns_.size());
  for (size_t place = 0; place < columns.size(); ++place) places_[columns[place]] = place;
  module_->select(file_.get(), columns.data(), static_cast<int32_t>(columns.size()));
}

void ParquetFile::move_to(int64_t row) {
  while (batch_.first_row + batch_.rows <= row) {
    note_work_or_stop();
    const int64_t first = std::max(batch_.first_row + batch_.rows, group_start(row));
    check(module_->read_toward(file_.get(), row, &batch_), first + 1);
  }
  row_ = row;
}

void ParquetFile::get(int32_t column, Cell& cell) const {
  const LockstepParquetCells& cells = batch_.cells[places_[column]];
  const int64_t* row_start = cells.row_starts + (row_ - batch_.first_row);
  cell.resize(row_start[1] - row_start[0]);
  for (const int64_t* start = cells.value_starts + row_start[0]; std::string & value : cell) {
    value.assign(cells.text + start[0], cells.text + start[1]);
    ++start;
  }
}

}  // namespace lockstep::data
