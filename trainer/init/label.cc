#include "trainer/init/label.h"

#include <algorithm>

#include "base/text.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/init/columns.h"

namespace lockstep::init {
namespace {

using config::Task;

/// So many whole numbers are still taken for classes, as stars and digits are.
constexpr int64_t kMostGrades = 12;

size_t find_named(const std::vector<Column>& columns, const std::string& name,
                  const config::Data& settings) {
  std::vector<std::string> names;
  for (const Column& column : columns) names.push_back(column.name());
  const std::vector<size_t> found = data::ColumnNames(names).find(name);
  if (found.size() == 1) return found[0];
  throw InputError("--label: {} has no column {}{}; {}", settings.train(), quote(name),
                   found.empty() ? "" : " in just that spelling", suggest(name, names));
}

bool has_classes(const Profile& column) {
  if (column.distinct < 2 || 2 * column.distinct > std::max<int64_t>(column.rows, 4)) return false;
  return !column.is_numeric() || (column.is_whole && column.distinct <= kMostGrades);
}

bool can_be_label(const Column& column, std::optional<Task> task) {
  const Profile& profile = column.profile;
  // To be told how to write them is better than to be given some other column.
  if (profile.has_decorated_numbers()) return task != Task::kBinary;
  if (column.is(Role::Kind::kLeftOut) || profile.arrays > 0) return false;
  if (task == Task::kRegression) return profile.is_numeric();
  if (task == Task::kBinary) return profile.distinct == 2;
  return has_classes(profile) || profile.is_numeric();
}

bool is_zero_or_one(const Profile& column) {
  return column.is_numeric() && column.filled == column.rows &&
         std::ranges::all_of(column.numbers, [](double x) { return x == 0 || x == 1; });
}

/// Of equally good names the first wins. Empty if none is as good as `least_likeness`.
std::optional<size_t> best_named(const std::vector<Column>& columns,
                                 const std::vector<size_t>& candidates, int least_likeness) {
  const auto likeness = [&](size_t i) { return label_likeness(columns[i].name()); };
  const size_t best = *std::ranges::max_element(candidates, {}, likeness);
  return likeness(best) >= least_likeness ? std::optional(best) : std::nullopt;
}

/// Files keep their label at one end.
LabelChoice choose_by_place(const std::vector<Column>& columns,
                            const std::vector<size_t>& candidates, const config::Data& settings) {
  const size_t first = candidates.front();
  const size_t last = candidates.back();
  const Profile& front = columns[first].profile;
  const Profile& back = columns[last].profile;
  if (first == last) return {first, "as no other column could be one"};
  if (settings.format() == config::Data::SLOTS) return {first, "as it comes first"};
  if (back.distinct == 2 && 10 * back.filled > 9 * back.rows) {
    return {last, "as it comes last and has two values"};
  }
  if (const auto named = best_named(columns, candidates, 1)) return {*named, "by its name"};
  const bool is_numbered = !settings.columns().empty();
  if (is_numbered && has_classes(front) && (is_zero_or_one(front) || back.is_numeric())) {
    return {first, "as it comes first and has few values"};
  }
  return {last, "as it comes last"};
}

}  // namespace

LabelChoice choose_label(const std::vector<Column>& columns, const Request& request,
                         const config::Data& settings) {
  if (request.label) return {find_named(columns, *request.label, settings), ""};
  std::vector<size_t> candidates;
  for (size_t i = 0; i < columns.size(); ++i) {
    // What is wrong with a column of such a name is better said than passed over.
    if (label_likeness(columns[i].name()) == 3 && ascii_lower(columns[i].name()) != "y") {
      return {i, "by its name"};
    }
    if (can_be_label(columns[i], request.task)) candidates.push_back(i);
  }
  if (candidates.empty()) {
    std::string_view wanted = "numbers or a few values that repeat";
    if (request.task == Task::kBinary) wanted = "exactly two values";
    if (request.task == Task::kRegression) wanted = "numbers that vary";
    throw InputError(
        "no column of {} has {}, as a label would; name one with --label, or add --task "
        "language_model to learn the text itself",
        settings.train(), wanted);
  }
  if (const auto named = best_named(columns, candidates, 2)) return {*named, "by its name"};
  return choose_by_place(columns, candidates, settings);
}

Task choose_task(const Profile& label, const Request& request) {
  const std::string name = quote(label.name);
  if (label.distinct == 0) throw InputError("the label, {}, is empty in every row", name);
  if (2 * label.arrays > label.filled) {
    throw InputError("the label, {}, has several values in most rows, and a row can have only one",
                     name);
  }
  if (request.task == Task::kRegression && !label.mostly(std::ssize(label.numbers), 0.8)) {
    throw InputError("--task regression needs numbers, but the label, {}, has {}", name,
                     label.example.empty() ? "none" : quote(label.example));
  }
  if (request.task) return *request.task;
  if (label.distinct <= 2) return Task::kBinary;
  const bool is_varied = 2 * label.distinct > label.rows;
  if (label.mostly(std::ssize(label.numbers), 0.9)) {
    const bool are_grades = label.distinct <= kMostGrades && (!is_varied || label.distinct < 5);
    const bool are_classes = are_grades || (names_classes(label.name) && !is_varied);
    return label.is_whole && are_classes ? Task::kClasses : Task::kRegression;
  }
  if (label.has_decorated_numbers()) {
    throw InputError(
        "the label, {}, has numbers such as {}; write them without units or grouped digits, or add "
        "--task classification to take each for a class",
        name, quote(label.example));
  }
  if (10 * label.distinct > 9 * label.rows && label.rows >= 20) {
    throw InputError(
        "the label, {}, has another value in nearly every row, so there are no classes to learn; "
        "name another column with --label",
        name);
  }
  return Task::kClasses;
}

size_t choose_text(const std::vector<Column>& columns, const Request& request) {
  const auto wordiness = [](const Column& column) {
    return std::tuple(column.is(Role::Kind::kText), names_text(column.name()),
                      column.profile.phrases);
  };
  const auto best = std::ranges::max_element(columns, {}, wordiness);
  if (best->profile.filled == 0 || (columns.size() > 1 && !best->is(Role::Kind::kText))) {
    throw InputError("no column of {} holds text for a language model", request.data.train());
  }
  return best - columns.begin();
}

}  // namespace lockstep::init
