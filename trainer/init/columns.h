#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/init/sample.h"

// What the columns of a sample hold, and what a model can make of each.
namespace lockstep::init {

/// Spaces separate the `words`.
bool is_among(const std::string& word, std::string_view words);
/// Names are taken apart at case changes and punctuation, so "user_id" and "UserID" are alike.
bool name_ends_in(std::string_view name, std::string_view words);
/// 3 for "label", 2 for "class" or "is_fraud", 1 for names that features have as often, such as
/// "category" or "price", and otherwise 0.
int label_likeness(std::string_view name);
/// Such as "year" or "weight".
bool names_measure(std::string_view name);
bool names_text(std::string_view name);
/// One word that headers often have for a label or for text.
bool is_usual_name(std::string_view cell);

/// Sets `data.decimal_comma` and `data.date_order`, where a cell needs them and the user gave none.
/// Throws an InputError that names the field if the sample leaves it open, or contradicts itself.
/// Returns whether it has set either.
bool settle_spellings(const Sample& sample, const Layout& layout, Proposal& proposal);

enum class Role {
  kText,
  /// One or more ids.
  kCategory,
  kNumber,
  /// A number whose largest values dwarf the usual ones.
  kLongTail,
  /// A whole number that may be an id or an amount, and is given to the model as both.
  kIdOrNumber,
  /// A list of numbers that is as long in every row.
  kVector,
  kDate,
  kLeftOut,
};

/// Refers to its sample. Counts are of cells.
struct Column {
  std::string name;
  std::span<const data::Cell> cells;
  /// A hash of each cell.
  std::vector<uint64_t> keys;
  /// Those that hold more than a word for a missing value.
  int64_t filled = 0;
  /// Different cells, such words included.
  int64_t distinct = 0;

  /// Empty unless the column holds amounts. Then each cell's, without any unit, or else NaN.
  std::vector<double> amounts;
  bool is_whole = true;
  /// Among amounts, those that the trainer cannot read: "10 kg", and "on request".
  int64_t with_units = 0;
  int64_t words = 0;
  /// The first that is not a number.
  std::string example;

  Role role = Role::kLeftOut;
  /// For kLeftOut: why, as a phrase that suits any number of columns.
  std::string reason;
  /// Whether it is left out only for looking like a row's number, or for its units and words.
  bool is_serial = false;
  bool is_unreadable = false;
  /// For a category that is a list within one cell.
  std::string separator;
  /// For kVector.
  size_t list_size = 0;

  bool is_numeric() const { return !amounts.empty() && with_units + words <= most_strays(filled); }
  /// Too many values for each to be learned by itself.
  bool is_varied() const { return distinct > 20 || 2 * distinct > filled; }
};

/// How many of its cells have several values.
int64_t count_lists(const Column& column);

/// Whether a column of this name says who gave a rating.
bool names_rater(std::string_view name);

/// Whether the label is a rating, and the other `columns` say who has rated what, and at most when.
/// They may include the label.
bool are_ratings(const Column& label, const std::vector<Column>& columns);

/// In the sample's order.
std::vector<Column> study_columns(const Sample& sample, const config::Data& settings);

}  // namespace lockstep::init
