#pragma once

#include <arrow/type_fwd.h>

#include <string>
#include <vector>

#include "trainer/data/formats/parquet_module.h"

namespace lockstep::parquet_module {

LockstepParquetColumn::Kind kind_of(const arrow::DataType& type);

/// A column of a batch, spelled as Python's json module and `isoformat` would spell it. A null or
/// NaN is no value, or within a list an empty one.
class TextColumn {
 public:
  /// The array's kind must be kText or kFractions. Throws if Arrow cannot convert it.
  void assign(const std::shared_ptr<arrow::Array>& array);
  /// Valid until the next `assign`.
  LockstepParquetCells cells() const {
    return {row_starts_.data(), value_starts_.data(), text_.data()};
  }

 private:
  template <class List>
  void add_lists(const arrow::Array& array);
  void end_value();
  void end_row();

  std::vector<int64_t> row_starts_;
  std::vector<int64_t> value_starts_;
  std::string text_;
};

}  // namespace lockstep::parquet_module
