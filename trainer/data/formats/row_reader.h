#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "config/job.pb.h"
#include "trainer/data/formats/byte_reader.h"

namespace lockstep::data {

class KeyedCells;
class LineReader;
class RowParser;
struct ReadRequest;

/// The values that a row has in one column, as UTF-8. A table has one, which may be empty. A JSON
/// array or a repeated slot has any number, and a missing key or slot has none.
using Cell = std::vector<std::string>;

struct Row {
  /// One for each column that was asked for, also in a malformed row.
  std::vector<Cell> cells;
  /// Where the row starts: an index into the reader's `parts`, and a line counted from 1.
  int part = 0;
  int64_t line = 0;
  /// Why the row is malformed, without its place. Empty for a sound row.
  std::string problem;
  /// In a table: the first cell that is not empty, if it is short, whether it was asked for or not.
  /// A row of totals has its caption there.
  std::string caption;
  /// Whether a cell of one value is a list of one, and no text that may spell a list.
  bool has_only_lists = false;
};

/// A name that the rows of JSONL or SLOTS give to values.
struct Key {
  /// Only values can be read. An object's own keys follow it, as "name.key".
  enum class Shape { kValues, kObject, kNestedList };

  std::string name;
  Shape shape = Shape::kValues;
};

/// Streams some columns of a data file, in any format.
///
/// A malformed row that the reader can get past is returned with its `problem`. Whatever it cannot
/// get past is an InputError with the file, the line and the cause. So is a column that the input
/// lacks: before the first row, or for training or a pipe in JSONL and SLOTS, after the last.
class RowReader {
 public:
  /// For kPrediction, empty rows count, and no row needs a label.
  enum class Purpose { kTraining, kPrediction };
  /// Sets the format, in the place of `detect_format`. It may look ahead in the lines.
  using Adapter = std::function<void(ReadRequest&, LineReader&)>;

  /// `path` is a file, a glob, or "-" for stdin, which has the format of the training file.
  /// `settings` must outlive the reader. A name may be in `columns` more than once.
  RowReader(const config::Data& settings, const std::string& path, std::vector<std::string> columns,
            Purpose purpose, const Adapter& adapt = {});
  ~RowReader();

  /// Returns false at the end.
  bool next(Row& row);
  /// Whether `next` has to go back to a pipe for more, and so may wait for its writer. It is always
  /// false for regular files.
  bool would_wait() const;
  /// For prediction from a pipe: whether some column has been in no row yet. No answer may go out
  /// then, since `next` throws if the pipe pauses or ends before the column comes.
  bool awaits_columns() const;

  /// A part, and a count of its stored bytes.
  struct Position {
    int part = 0;
    uint64_t offset = 0;

    auto operator<=>(const Position&) const = default;
  };
  /// How far the reading has come, to within a buffer. At the end, the part is one past the last.
  Position position() const;
  /// For sampling: leaves out the rows up to about `target`, if that lies ahead. Returns whether it
  /// went into the middle of a part. Then lines have no numbers, and the next rows may be torn from
  /// a quoted cell that spans lines.
  bool skip_to(Position target);

  /// For JSONL and SLOTS: the first few thousand keys so far that were not asked for, in the order
  /// in which they came. Ask for no column to list them all.
  std::vector<Key> other_keys() const;

  /// Never AUTO.
  config::Data::Format format() const;
  /// As messages name them.
  const std::vector<std::string>& parts() const { return parts_; }
  /// One line each. They are complete once `next` has returned false.
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  /// Ends the current part, and begins the one with this index if there is one.
  void move_to_part(int part);
  void begin_part();

  std::unique_ptr<ReadRequest> request_;
  std::vector<std::string> parts_;
  /// For JSONL and SLOTS.
  std::unique_ptr<KeyedCells> keyed_;
  std::vector<std::string> warnings_;
  bool has_skipped_ = false;
  bool is_read_twice_ = false;
  int part_ = 0;
  /// Null after the last part.
  std::unique_ptr<LineReader> lines_;
  std::unique_ptr<RowParser> parser_;
};

}  // namespace lockstep::data
