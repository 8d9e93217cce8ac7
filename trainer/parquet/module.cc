// liblockstep_parquet.so: Parquet through Apache Arrow. See trainer/data/formats/parquet_module.h.

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/util/key_value_metadata.h>
#include <fcntl.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>

#include <algorithm>
#include <deque>
#include <span>
#include <system_error>

#include "trainer/parquet/results.h"
#include "trainer/parquet/text_column.h"

namespace lockstep::parquet_module {
namespace {

std::unique_ptr<parquet::arrow::FileReader> open_reader(int descriptor) {
  // Arrow's own allocator keeps what is freed, and by default a whole row group is read at once.
  arrow::MemoryPool* const pool = arrow::system_memory_pool();
  parquet::ReaderProperties pages(pool);
  pages.enable_buffered_stream();
  pages.set_buffer_size(1 << 16);
  pages.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties arrays(/*use_threads=*/false);
  arrays.set_pre_buffer(false);
  arrays.set_arrow_extensions_enabled(true);
  // Nanoseconds would wrap around for the dates that stand for "never", such as 9999-12-31.
  arrays.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);

  const int copy = ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) throw std::system_error(errno, std::generic_category());
  parquet::arrow::FileReaderBuilder builder;
  check(builder.Open(value_of(arrow::io::ReadableFile::Open(copy, pool)), pages));
  return value_of(builder.memory_pool(pool)->properties(arrays)->Build());
}

/// Appends the array, or if it is a struct its fields, which are null wherever it is.
void flatten(std::shared_ptr<arrow::Array> array, arrow::ArrayVector& leaves) {
  if (kind_of(*array->type()) != LockstepParquetColumn::kStruct) {
    leaves.push_back(std::move(array));
    return;
  }
  while (array->type_id() == arrow::Type::EXTENSION) {
    array = static_cast<const arrow::ExtensionArray&>(*array).storage();
  }
  const auto& fields = static_cast<const arrow::StructArray&>(*array);
  for (const auto& field : value_of(fields.Flatten(arrow::system_memory_pool()))) {
    flatten(field, leaves);
  }
}

}  // namespace

/// Reads the selected columns of one row group at a time, in batches of a bounded size.
class BatchReader {
 public:
  LockstepParquetDescription open(int descriptor) {
    reader_ = open_reader(descriptor);
    metadata_ = reader_->parquet_reader()->metadata();
    for (const auto& field : reader_->manifest().schema_fields) describe(field, "");
    for (int group = 0; group < metadata_->num_row_groups(); ++group) {
      const int64_t rows = metadata_->RowGroup(group)->num_rows();
      if (rows < 0 || rows > metadata_->num_rows() - group_starts_.back()) break;
      group_starts_.push_back(group_starts_.back() + rows);
    }
    if (std::ssize(group_starts_) <= metadata_->num_row_groups() ||
        group_starts_.back() != metadata_->num_rows()) {
      throw std::runtime_error("its row groups do not add up to its count of rows");
    }
    const auto& notes = metadata_->key_value_metadata();
    return {columns_.data(), static_cast<int32_t>(columns_.size()), group_starts_.data(),
            metadata_->num_row_groups(), keep(notes ? notes->Get("pandas").ValueOr("") : "")};
  }

  void select(std::span<const int32_t> columns) {
    for (const int32_t column : columns) selected_.push_back(leaves_[column]);
    texts_.resize(columns.size());
  }

  LockstepParquetBatch read_toward(int64_t row) {
    if (row >= group_end_) begin_group_of(row);
    const std::shared_ptr<arrow::RecordBatch> batch = value_of(batches_->Next());
    if (!batch || batch->num_rows() == 0 || batch->num_rows() > group_end_ - next_row_) {
      throw std::runtime_error("a row group has other rows than the footer counts");
    }
    const int64_t first = std::exchange(next_row_, next_row_ + batch->num_rows());
    if (next_row_ <= row) return {first, batch->num_rows(), nullptr};

    check(batch->Validate());
    arrow::ArrayVector arrays;
    for (const auto& column : batch->columns()) flatten(column, arrays);
    cells_.clear();
    for (size_t i = 0; i < texts_.size(); ++i) {
      texts_[i].assign(arrays.at(i));
      cells_.push_back(texts_[i].cells());
    }
    return {first, batch->num_rows(), cells_.data()};
  }

 private:
  const char* keep(std::string text) { return strings_.emplace_back(std::move(text)).c_str(); }

  void describe(const parquet::arrow::SchemaField& field, const std::string& prefix) {
    const std::string name = prefix + field.field->name();
    const LockstepParquetColumn::Kind kind = kind_of(*field.field->type());
    columns_.push_back({keep(name), keep(field.field->type()->ToString()), kind});
    const parquet::arrow::SchemaField* leaf = &field;
    while (!leaf->children.empty()) leaf = leaf->children.data();
    leaves_.push_back(leaf->column_index);
    if (kind != LockstepParquetColumn::kStruct) return;
    for (const auto& child : field.children) describe(child, name + '.');
  }

  void begin_group_of(int64_t row) {
    const auto end = std::ranges::upper_bound(group_starts_, row);
    const int group = static_cast<int>(end - group_starts_.begin()) - 1;
    batches_.reset();
    reader_->set_batch_size(batch_rows(*metadata_->RowGroup(group)));
    batches_ = value_of(reader_->GetRecordBatchReader({group}, selected_));
    next_row_ = group_starts_[group];
    group_end_ = *end;
  }

  int64_t batch_rows(const parquet::RowGroupMetaData& group) const {
    constexpr double kBatchBytes = 2 << 20;
    // The footer's sizes understate a column whose values repeat.
    constexpr double kMostRows = 1024;
    double bytes = 1;
    for (const int leaf : selected_) {
      bytes += std::abs(static_cast<double>(group.ColumnChunk(leaf)->total_uncompressed_size()));
    }
    const double fitting = kBatchBytes / bytes * static_cast<double>(group.num_rows());
    return static_cast<int64_t>(std::clamp(fitting, 1.0, kMostRows));
  }

  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  /// What the description points to.
  std::deque<std::string> strings_;
  std::vector<LockstepParquetColumn> columns_;
  std::vector<int64_t> group_starts_ = {0};
  /// Parquet's own index for each of `columns_`, and for the selected ones.
  std::vector<int> leaves_;
  std::vector<int> selected_;

  std::unique_ptr<arrow::RecordBatchReader> batches_;
  int64_t next_row_ = 0;
  int64_t group_end_ = 0;
  std::vector<TextColumn> texts_;
  std::vector<LockstepParquetCells> cells_;
};

}  // namespace lockstep::parquet_module

struct LockstepParquetFile {
  lockstep::parquet_module::BatchReader reader;
  std::string failure;

  template <class Work>
  const char* attempt(Work work) {
    try {
      work();
      return nullptr;
    } catch (const std::exception& error) {
      failure = error.what();
      return failure.c_str();
    }
  }
};

const LockstepParquet* lockstep_parquet_1() {
  static constexpr LockstepParquet kFunctions = {
      .open =
          [](int descriptor, LockstepParquetFile** file, LockstepParquetDescription* about) {
            *file = new LockstepParquetFile;
            return (*file)->attempt([&] { *about = (*file)->reader.open(descriptor); });
          },
      .select = [](LockstepParquetFile* file, const int32_t* columns,
                   int32_t count) { file->reader.select(std::span(columns, count)); },
      .read_toward =
          [](LockstepParquetFile* file, int64_t row, LockstepParquetBatch* batch) {
            return file->attempt([&] { *batch = file->reader.read_toward(row); });
          },
      .close = [](LockstepParquetFile* file) { delete file; }};
  return &kFunctions;
}
