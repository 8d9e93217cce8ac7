#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "trainer/data/formats/row_reader.h"
#include "trainer/init/layout.h"

// The two readings of the input: a sample to guess from, and a trial read of the job.
namespace lockstep::init {

/// So many whole numbers are still taken for classes, as stars and months are.
inline constexpr int64_t kMostGrades = 12;

/// How many bad rows among so many can be slips. More are a kind of row, which must not be lost.
int64_t most_strays(int64_t rows);

/// How much of an input was read.
struct Coverage {
  /// How many rows it has for each that was read. Exactly 1 if all were.
  double scale = 1;
  /// The share of it over which those were spread. Below 1 only for packed data, which cannot be
  /// entered in the middle.
  double reach = 1;

  bool is_whole() const { return scale == 1; }
  int64_t scaled(int64_t count) const {
    return static_cast<int64_t>(static_cast<double>(count) * scale);
  }
};

/// Visits all the rows of a new reader, or, if its parts are larger than `most_bytes`, stretches of
/// rows that lie evenly from the start to the end. So a file that is sorted is seen as a whole.
Coverage read_strided(data::RowReader& reader, uint64_t most_bytes,
                      const std::function<void(data::Row&)>& visit);

struct SampledColumn {
  std::string name;
  /// One for each row of the sample. Values are trimmed, and an empty cell has none.
  std::vector<data::Cell> cells;
};

/// Sound rows from all over the input, in their order. Its size is bounded.
struct Sample {
  std::vector<SampledColumn> columns;
  /// Of each row, as in data::Row.
  std::vector<std::string> captions;
  /// About how many rows of the input each of these stands for.
  double scale = 1;

  int64_t rows() const { return std::ssize(captions); }
  /// Throws an InputError about the `field` that names it, if there is no such column.
  void remove_column(const std::string& name, std::string_view field);
  /// Asks about each row in turn, before it changes any. Returns whether there was one.
  bool remove_rows(const std::function<bool(size_t)>& is_removed);
};

/// Throws an InputError if no row is sound. The same input gives the same sample.
Sample take_sample(const config::Data& settings, const std::vector<std::string>& columns,
                   uint64_t most_bytes);

/// Whether a trimmed cell holds no label. In place of an amount, a word such as "unknown" is none.
bool lacks_label(std::string_view cell, const config::Job& job);

/// What training will meet. The counts are of the rows that were read.
struct TrialRead {
  Coverage coverage;
  int64_t sound_rows = 0;
  int64_t unlabelled_rows = 0;
  int64_t malformed_rows = 0;
  /// Of the first malformed row, with its place.
  std::string first_problem;
  /// How many sound and malformed rows each spelling of a label has. Amounts are all "".
  std::map<std::string, int64_t, std::less<>> labels;
  std::map<std::string, int64_t> lost_labels;
  int64_t label_changes = 0;
  /// Whether so few rows differ in their features that none may be held out, or no word recur.
  bool has_few_keys = true;

  /// In the whole input.
  int64_t rows() const { return coverage.scaled(sound_rows); }
};

/// Reads the input as the job would, and sets what it takes to get through: `extra_cells` and
/// `max_bad_rows`. The job needs its label, features and loss. Throws an InputError if that would
/// lose more than stray rows.
TrialRead trial_read_and_mend(const Layout& layout, uint64_t most_bytes, Proposal& proposal);

}  // namespace lockstep::init
