#pragma once

#include <unordered_map>

#include "trainer/data/formats/row_parser.h"

namespace lockstep::data {

/// Fills rows for the formats in which each value comes with its column's name: JSONL and SLOTS.
/// No header vouches for the names there, so it also notices those that the input never has.
class KeyedCells {
 public:
  explicit KeyedCells(const ReadRequest& request);

  void begin_row(Row& row);
  /// The requested column that `name` means, which the row then counts as having.
  std::optional<size_t> find(std::string_view name);
  /// Whether the current row has named the column more than once.
  bool is_repeated(size_t column) const { return columns_[column].mentions > 1; }
  void add(size_t column, std::string_view value);
  /// A null in place of an object stands for each of its keys.
  void note_null(const std::string& name);
  /// For a name that was not requested.
  void note_shape(std::string_view name, Key::Shape shape);
  /// Gives the row a problem if it lacks the label that training needs.
  void end_row();

  int64_t rows() const { return rows_; }
  const std::vector<Key>& other_keys() const { return other_keys_; }
  /// Whether some column has been in no row so far.
  bool lacks_columns() const;
  /// Whether that is to be expected. SLOTS leaves out an empty list of ids, so outside the training
  /// file such slots may be absent from a few rows, or from rows that lack other slots at times.
  bool may_lack_columns() const;
  std::string describe_lack() const;

 private:
  struct Column {
    std::string name;
    /// The first requested column of the same name, which is the one that is filled.
    size_t original = 0;
    /// How many rows have had it.
    int64_t rows = 0;
    /// In the current row.
    size_t mentions = 0;
    size_t values = 0;
    bool is_exact = false;
  };
  struct NameHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::optional<size_t> resolve(std::string_view name);
  std::vector<std::string> absent_names() const;
  /// Such as ` (did you mean "txt"?)`, or empty.
  std::string respelling(const std::string& name) const;
  /// Lists `names`, with what might have been meant.
  std::string describe(std::vector<std::string> names) const;

  const ReadRequest* request_;
  std::vector<Column> columns_;
  std::optional<size_t> label_;
  /// What the requested names mean, and the first few thousand others that the input has.
  std::unordered_map<std::string, std::optional<size_t>, NameHash, std::equal_to<>> meanings_;
  std::unordered_map<std::string, size_t> by_folded_name_;
  std::vector<Key> other_keys_;
  int64_t rows_ = 0;
  Row* row_ = nullptr;
};

}  // namespace lockstep::data
