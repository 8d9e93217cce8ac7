#pragma once

#include <span>

#include "trainer/data/formats/parquet_module.h"
#include "trainer/data/formats/row_reader.h"

namespace lockstep::data {

/// Throws an InputError that says how to get Apache Arrow, if it or the module is missing.
const LockstepParquet& load_parquet_module(const std::string& path);

/// Some columns of a Parquet file, as text, from one row to a later one. Rows count from 0 here,
/// and from 1 in messages. Whatever is wrong with the file is an InputError that names it.
class ParquetFile {
 public:
  struct Column {
    /// The field of a struct is "name.field".
    std::string name;
    std::string type;
    LockstepParquetColumn::Kind kind;
    /// Whether it holds the index of a pandas DataFrame.
    bool is_index = false;

    bool is_readable() const { return kind <= LockstepParquetColumn::kFractions; }
  };

  /// `bytes` must outlive it.
  explicit ParquetFile(const ByteReader& bytes);

  const std::vector<Column>& columns() const { return columns_; }
  int64_t rows() const { return group_starts_.back(); }
  int64_t groups() const { return std::ssize(group_starts_) - 1; }
  /// The first row of the row group that holds `row`.
  int64_t group_start(int64_t row) const;

  /// Chooses the readable columns that are wanted, in any order, before the first `move_to`.
  void select(std::vector<int32_t> columns);
  /// Never back. It costs nothing to pass over whole row groups.
  void move_to(int64_t row);
  /// The values that a selected column has in the current row. They may be invalid UTF-8.
  void get(int32_t column, Cell& cell) const;

 private:
  /// Throws, unless `failure` is null and the file is unchanged.
  void check(const char* failure, int64_t line) const;
  void mark_index(const char* pandas_metadata);

  const ByteReader& bytes_;
  const LockstepParquet* module_ = nullptr;
  std::unique_ptr<LockstepParquetFile, void (*)(LockstepParquetFile*)> file_{nullptr, nullptr};
  std::vector<Column> columns_;
  std::span<const int64_t> group_starts_;
  /// For each selected column, its place in a batch.
  std::vector<size_t> places_;
  LockstepParquetBatch batch_{};
  int64_t row_ = 0;
};

}  // namespace lockstep::data
