#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/init/sample.h"

namespace lockstep::init {

/// 3 for "label", 2 for "class" or "is_fraud", 1 for names that features have as often, such as
/// "category" or "price", and otherwise 0.
int label_likeness(std::string_view name);

/// One word that headers often have for a label or for text.
bool is_usual_name(std::string_view cell);

/// Its numbers stand for classes, and are no amounts.
bool names_classes(std::string_view name);
bool names_ids(std::string_view name);
bool names_text(std::string_view name);
bool names_date(std::string_view name);
/// Of a date, a moment or a duration.
bool names_time(std::string_view name);

/// What the cells of a sampled column look like. Counts are of cells, unless they say otherwise.
struct Profile {
  std::string name;
  int64_t rows = 0;
  /// Those that hold more than a word for a missing value.
  int64_t filled = 0;
  /// Different cells, such words included.
  int64_t distinct = 0;
  /// Those with several values: arrays, and slots that repeat.
  int64_t arrays = 0;

  /// Those that are one number, in order.
  std::vector<double> numbers;
  /// Whether those, and the items of `number_lists`, are all whole.
  bool is_whole = true;
  /// Those of them that are written like 01276.
  int64_t zero_padded = 0;
  /// Those that are several numbers, as an array or as text.
  int64_t number_lists = 0;
  size_t shortest_list = SIZE_MAX;
  size_t longest_list = 0;
  /// Numbers that cannot be read, such as "$1,200" or "12%".
  int64_t decorated_numbers = 0;
  int64_t dates = 0;
  /// Those with several words, as spaces or a script without them show.
  int64_t phrases = 0;
  /// For each of kListSeparators, those that hold it.
  std::vector<int64_t> separated;
  /// One that is no number, if there is any.
  std::string example;

  bool mostly(int64_t count, double share) const {
    return count > 0 && static_cast<double>(count) >= share * static_cast<double>(filled);
  }
  /// A few stray cells are then malformed rows.
  bool is_numeric() const { return mostly(std::ssize(numbers), 0.98); }
  /// Numbers that cannot be read, and that are too varied to be categories such as "10 kg".
  bool has_decorated_numbers() const {
    return decorated_numbers > 0 && !is_numeric() &&
           mostly(decorated_numbers + std::ssize(numbers), 0.98) &&
           (distinct > 20 || 2 * distinct > filled);
  }
  double mean() const;
  double deviation() const;
};

inline constexpr std::string_view kListSeparators = "|;, ";

Profile profile_of(const SampledColumn& column, bool decimal_comma);

/// Whether fractions are written as 1,5. Numbers such as 1,234 prove nothing, unless the
/// delimiter shows a locale in which the comma is decimal.
bool has_decimal_commas(const Sample& sample, bool has_semicolons);

/// What a model can make of a column.
struct Role {
  enum class Kind {
    kText,
    /// One or more ids.
    kCategory,
    kNumber,
    /// A number whose largest values dwarf the usual ones.
    kLongTail,
    /// A list of numbers that is as long in every row.
    kVector,
    kLeftOut,
  };
  Kind kind;
  /// For kLeftOut: why, as a phrase that suits any number of columns.
  std::string reason;
  /// For a category that is a list within one cell.
  std::string separator;
  /// A doubt that the user should hear of, which the column's example bears out.
  std::string warning;
};

/// `sample_scale` is Sample::scale. In SLOTS, whole numbers are ids.
Role role_of(const Profile& column, double sample_scale, config::Data::Format format);

/// All that is known of one column of a sample.
struct Column {
  Profile profile;
  Role role;

  const std::string& name() const { return profile.name; }
  bool is(Role::Kind kind) const { return role.kind == kind; }
};

/// In the sample's order.
inline std::vector<Column> study_columns(const Sample& sample, const config::Data& settings) {
  std::vector<Column> columns;
  for (const SampledColumn& column : sample.columns) {
    Profile profile = profile_of(column, settings.decimal_comma());
    Role role = role_of(profile, sample.scale, settings.format());
    columns.push_back({std::move(profile), std::move(role)});
  }
  return columns;
}

/// Leaves out the columns that are the label in other words, such as its number beside its name: a
/// model would read it off them, and new rows lack them. If nothing else is left to learn from they
/// stay, with a warning. So do those that merely settle the label, as stars do a sentiment.
/// Every row of `sample` must have a label.
void leave_out_leaks(const Sample& sample, size_t label, config::Task task,
                     std::vector<Column>& columns);

}  // namespace lockstep::init
