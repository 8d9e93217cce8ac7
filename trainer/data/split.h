#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/manifest.pb.h"
#include "config/load.h"
#include "trainer/data/key_table.h"
#include "trainer/data/schema.h"

// Which rows are for validation.
//
// Rows with equal features are *copies*, and have one *key*. A model can learn a row by heart, so
// while copies are *grouped*, no key is on both sides. Copies of a training row in `data.valid` are
// left out, and `data.valid_fraction` holds out all rows of a key or none.
namespace lockstep::data {

/// Whether copies are grouped, and the keys that must not be validated on.
using Copies = checkpoint::DataSummary::Copies;

/// Whether the job's copies are grouped, unless they turn out to be natural: see Variety.
bool may_group_copies(const config::Job& job);

/// Empty for a short line of a language model's text, such as a speaker's name, which recurs by
/// nature, and for the rows of a verbatim stream of TEXT: see stream_copies.h.
std::optional<uint64_t> key_of(const Schema& schema, const Example& example);

bool is_in_both(const Copies& copies, std::optional<uint64_t> key);

/// Whether what is left of `all` validation rows or tokens may no longer stand for them.
bool are_too_many_copies(const config::Data& settings, int64_t copies, int64_t all);

/// Picks a share of each label's rows as they stream by: one row, by the seed, out of each run of
/// about 1 / share. A label's first row is never picked, so training sees every label. A copy
/// follows the first row of its key. Rows with lists of labels all count as one label's.
class Holdout {
 public:
  /// The arguments must outlive it.
  Holdout(const config::Job& job, const Schema& schema, const Copies& copies);

  /// Marks those of the next rows that are picked.
  void pick(std::span<Example> examples);

  /// Of the picked keys, in order, those with so many rows that they would make up much of the
  /// score, and be missed in training.
  std::vector<uint64_t> dominant_keys() const;

 private:
  /// After so many keys, new ones are picked by their hash, which needs no memory, and by then
  /// gives each common label its share too.
  static constexpr size_t kMostRemembered = 500'000;

  struct Stratum {
    uint64_t salt = 0;
    /// Without its first row.
    int64_t rows = -1;
  };

  bool takes(const Example& example, std::optional<uint64_t> key);
  /// For lists of labels. Notes them as seen.
  bool brings_new_label(const Example& example);
  Stratum& stratum_of(std::string_view label);
  bool takes_next(Stratum& stratum) const;

  const Schema& schema_;
  const Copies& copies_;
  uint64_t seed_;
  /// In units of 2^-32.
  uint64_t share_;
  std::map<std::string, Stratum> strata_;
  std::map<std::string, Stratum*, std::less<>> by_spelling_;
  std::set<std::string> listed_labels_;
  /// For each key, how many of its rows were picked.
  KeyTable picked_;
  int64_t remembered_rows_ = 0;
};

/// Finds the rows of `data.valid` that training has too. All of those come first.
class Overlap {
 public:
  void add_validation_row(std::optional<uint64_t> key);
  void add_training_row(std::optional<uint64_t> key);

  /// Lists their keys in `copies`, and adds a warning. Throws an InputError if they are so many
  /// that the rest may not stand for the file.
  void leave_out(const config::LoadedJob& config, Copies& copies,
                 std::vector<std::string>& warnings);

 private:
  /// For each key, how many validation rows have it and are not yet known for copies.
  KeyTable rows_of_key_;
  std::vector<uint64_t> in_both_;
  int64_t rows_ = 0;
  int64_t copied_rows_ = 0;
};

/// Throws an InputError if a file of `data.valid` is one of `data.train`, under any name.
void check_files_differ(const config::LoadedJob& config);

/// Tells whether a job's rows would have copies even if each was observed afresh, because its
/// columns have few values. A split by key would then keep whole kinds of rows from training.
class Variety {
 public:
  explicit Variety(const Schema& schema);

  /// Takes the `hash_cells` of a row.
  void add(std::span<const uint64_t> cells);

  bool forces_copies() const;

 private:
  /// Empty once that is ruled out.
  std::vector<KeyTable> columns_;
  int64_t rows_ = 0;
};

}  // namespace lockstep::data
