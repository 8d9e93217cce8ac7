#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "trainer/data/formats/row_reader.h"
#include "trainer/init/layout.h"
#include "trainer/init/propose.h"

namespace lockstep::init {

/// How much of an input was read.
struct Coverage {
  /// How many rows it has for each that was read. Exactly 1 if all were.
  double scale = 1;
  /// The share of it over which those were spread. Below 1 only for gzip data, which cannot be
  /// entered in the middle.
  double reach = 1;

  bool is_whole() const { return scale == 1; }
  int64_t scaled(int64_t count) const {
    return static_cast<int64_t>(static_cast<double>(count) * scale);
  }
};

/// Visits all the rows of a new reader, or, if its parts are larger than `most_bytes`, stretches of
/// rows that lie evenly from the start to the end. So a file that is sorted is seen as a whole.
Coverage read_spread(data::RowReader& reader, uint64_t most_bytes,
                     const std::function<void(data::Row&)>& visit);

struct SampledColumn {
  std::string name;
  /// One for each row of the sample. Values are trimmed, and an empty cell has none.
  std::vector<data::Cell> cells;
};

/// Sound rows from all over the input, in their order. Its size is bounded.
struct Sample {
  std::vector<SampledColumn> columns;
  /// About how many rows of the input each of these stands for.
  double scale = 1;

  int64_t rows() const { return std::ssize(columns.at(0).cells); }
  /// Keeps the rows that have a value in this column.
  void keep_rows_with(size_t column);
};

/// Throws an InputError if no row is sound. The same input gives the same sample.
Sample take_sample(const config::Data& settings, const std::vector<std::string>& columns,
                   uint64_t most_bytes);

/// Estimates for the whole input, from a sample.
struct TokenCensus {
  int64_t tokens = 0;
  /// Different words and pairs of words.
  int64_t ngrams = 0;
  /// Of the value with the most tokens in the sample.
  int64_t longest = 0;
  /// Whether it has <unk>, as corpora do that come tokenized.
  bool is_prepared = false;
};

TokenCensus count_tokens(const Sample& sample, std::span<const size_t> columns);

/// How many different items an input has, if a sample of one in `scale` has `seen`.
int64_t extrapolate_distinct(int64_t seen, double scale);

/// What training will meet. The counts are of the rows that were read.
struct Rehearsal {
  Coverage coverage;
  int64_t sound_rows = 0;
  int64_t unlabelled_rows = 0;
  int64_t malformed_rows = 0;
  /// Of the first malformed row, with its place.
  std::string first_problem;
  /// How many rows each of the first labels has. Those that are no classes count as one, "".
  std::map<std::string, int64_t, std::less<>> labels;
  /// Whether the rows come label by label, so that a sample may well have missed one.
  bool is_sorted = false;

  /// In the whole input.
  int64_t rows() const { return coverage.scaled(sound_rows); }
};

/// Reads the input as the job would, and sets what it takes to get through: `extra_cells`,
/// `max_bad_rows` and `encoding`. The job needs its label, features and loss. Throws an InputError
/// if too much of the input is malformed.
Rehearsal rehearse_and_mend(const Layout& layout, uint64_t most_bytes, Proposal& proposal);

}  // namespace lockstep::init
