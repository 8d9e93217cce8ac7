#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/data/key_table.h"
#include "trainer/data/schema.h"

namespace lockstep::data {

/// Whether a spreadsheet might put this before a row of sums or averages: "Total", "North
/// subtotal".
bool names_totals(std::string_view caption);

/// Finds the rows of one table that sum up others, as they stream by. A caption alone proves
/// nothing, since "average" may be a rating and "total" a word, and nor does a sum of few numbers.
class Totals {
 public:
  struct Row {
    std::string_view caption;
    /// The same columns in each row, with NaN for a gap. A malformed row may lack some.
    std::span<const double> numbers;
    bool is_malformed = false;
  };

  /// Takes the next row. `is_last` is called only for a row that is suspect, so it may be slow.
  bool sums_up_others(const Row& row, const std::function<bool()>& is_last);
  /// The same for a row that `schema` has interpreted.
  bool sums_up_others(const Schema& schema, const Example& example,
                      const std::function<bool()>& is_last);

  /// After the last row: whether the first one, which had to be taken for data, was their totals.
  bool came_first() const;

 private:
  struct Sum {
    double value = 0;
    double largest = 0;
    int64_t terms = 0;

    void add(double number);
    /// Whether `number` is this sum and `more`, and that can hardly be chance.
    bool shows_in(double number, double more = 0) const;
  };
  struct Column {
    double first = 0;
    /// Of the rows after the first, and of those since the last row of totals.
    Sum others;
    Sum section;
  };

  bool is_caption_of_totals(std::string_view caption);
  int count_sums(const Row& row, bool is_named) const;
  void add(const Row& row);

  std::vector<Column> columns_;
  int64_t rows_ = 0;
  bool has_caption_among_data_ = false;
  /// Of the row before, if that was a row of totals.
  std::string caption_before_;
  std::vector<double> buffer_;
  /// Of the first captions, since most tables start their rows with a few categories.
  KeyTable verdicts_;
};

}  // namespace lockstep::data
