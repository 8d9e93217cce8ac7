#pragma once

#include <cstdint>

// What liblockstep_parquet.so offers. It is a module of its own since Apache Arrow is large, and
// optional. Only plain C data crosses, and no exception. Whatever a call points to lasts until the
// next call for the same file, but for the file's description, which lasts until it is closed.

extern "C" {

struct LockstepParquetColumn {
  enum Kind : int32_t {
    /// A value, or a flat list of them.
    kText,
    /// The same, for numbers that may have a decimal point.
    kFractions,
    /// Its fields follow it, as "name.field".
    kStruct,
    kUnreadable,
  };

  const char* name;
  /// As Arrow calls it.
  const char* type;
  Kind kind;
};

struct LockstepParquetDescription {
  const LockstepParquetColumn* columns;
  int32_t column_count;
  /// The first row of each row group, and then the number of rows.
  const int64_t* group_starts;
  int32_t group_count;
  /// The JSON that pandas stores with a table, or "".
  const char* pandas_metadata;
};

/// One column of a batch. Row r has the values from `row_starts[r]` up to `row_starts[r + 1]`, and
/// `value_starts` cuts those out of `text` in the same way. The text may be invalid UTF-8.
struct LockstepParquetCells {
  const int64_t* row_starts;
  const int64_t* value_starts;
  const char* text;
};

struct LockstepParquetBatch {
  int64_t first_row;
  int64_t rows;
  /// One for each selected column.
  const LockstepParquetCells* cells;
};

struct LockstepParquetFile;

/// The functions that return text return null, or else why they failed.
struct LockstepParquet {
  /// It reads from a copy of the descriptor. Even after a failure, `*file` must be closed.
  const char* (*open)(int descriptor, LockstepParquetFile** file,
                      LockstepParquetDescription* about);
  /// Chooses the columns to read, before the first batch. The indices must ascend.
  void (*select)(LockstepParquetFile* file, const int32_t* columns, int32_t count);
  /// Gives the next batch of the row group that holds `row`, which must lie beyond the last batch.
  /// If that batch ends before `row`, it has no cells.
  const char* (*read_toward)(LockstepParquetFile* file, int64_t row, LockstepParquetBatch* batch);
  void (*close)(LockstepParquetFile* file);
};

/// The number in the name rises with each change to this header.
[[gnu::visibility("default")]] const LockstepParquet* lockstep_parquet_1();
}
