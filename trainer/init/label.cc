#include "trainer/init/label.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/hash.h"
#include "base/text.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/labels.h"
#include "trainer/data/numbers.h"
#include "trainer/init/config_text.h"
#include "trainer/init/label_lists.h"

namespace lockstep::init {
namespace {

using config::Task;

/// Each row's class, numbered from 1 in the order in which they first come. 0 for none.
std::vector<double> number_classes(const Column& label, const config::Job& job) {
  std::map<std::string, double> known;
  std::vector<double> numbers;
  for (const data::Cell& cell : label.cells) {
    double& number = numbers.emplace_back();
    if (cell.empty() || lacks_label(cell[0], job)) continue;
    number = known.emplace(data::class_of(join(cell), job.data()), known.size() + 1).first->second;
  }
  return numbers;
}

int64_t count_classes(const Column& column, const config::Job& job) {
  // Among hundreds, a few spellings change nothing.
  if (column.distinct > 200) return column.distinct;
  return std::llround(std::ranges::max(number_classes(column, job)));
}

bool has_classes(const Column& column) {
  if (column.distinct < 2 || 2 * column.distinct > std::max<int64_t>(std::ssize(column.cells), 4)) {
    return false;
  }
  return !column.is_numeric() || (column.is_whole && column.distinct <= kMostGrades);
}

bool can_be_label(const Column& column, const Request& request, const config::Job& job) {
  if (request.task == Task::kMultiLabel) {
    return column.role != Role::kText && column.role != Role::kVector &&
           label_separator_of(column, /*is_sure=*/true);
  }
  // To be told how to write amounts is better than to be given some other column.
  const bool is_unreadable = !column.amounts.empty() && !column.is_numeric();
  if (column.role == Role::kDate || (column.role == Role::kLeftOut && !is_unreadable)) return false;
  if (count_lists(column) > 0) return false;
  if (request.task == Task::kBinary) return count_classes(column, job) == 2;
  return !column.amounts.empty() || (request.task != Task::kRegression && has_classes(column));
}

/// The index, and the reason. Files keep their label at one end.
std::pair<size_t, std::string_view> guess_label(const std::vector<Column>& columns,
                                                const Request& request, const config::Job& job) {
  std::vector<size_t> candidates;
  const auto likeness = [&](size_t i) { return label_likeness(columns[i].name); };
  for (size_t i = 0; i < columns.size(); ++i) {
    // What is wrong with a column of such a name is better said than passed over.
    if (likeness(i) == 3 && ascii_lower(columns[i].name) != "y") return {i, "by its name"};
    if (can_be_label(columns[i], request, job)) candidates.push_back(i);
  }
  // Lists are features as often as not, so they are the label only for want of another.
  for (size_t i = columns.size(); i-- > 0 && candidates.empty() && !request.task;) {
    if (columns[i].role != Role::kVector && label_separator_of(columns[i], /*is_sure=*/false))
      return {i, "as no other column could be one"};
  }
  if (candidates.empty()) {
    std::string_view wanted = "numbers or a few values that repeat";
    if (request.task == Task::kBinary) wanted = "exactly two values";
    if (request.task == Task::kRegression) wanted = "numbers that vary";
    if (request.task == Task::kMultiLabel) {
      throw InputError(
          "no column of {} has lists of labels; name one with --label. If each label has a column "
          "of 0 or 1, first make one column of the names that apply",
          job.data().train());
    }
    throw InputError(
        "no column of {} has {}, as a label would; name one with --label, or add --task "
        "language_model to learn the text itself",
        job.data().train(), wanted);
  }
  const size_t named = *std::ranges::max_element(candidates, {}, likeness);
  const size_t first = candidates.front();
  const size_t last = candidates.back();
  if (likeness(named) >= 2) return {named, "by its name"};
  if (first == last) return {first, "as no other column could be one"};
  if (job.data().format() == config::Data::SLOTS) return {first, "as it comes first"};
  const Column& back = columns[last];
  if (count_classes(back, job) == 2 && 10 * back.filled > 9 * std::ssize(back.cells)) {
    return {last, "as it comes last and has two values"};
  }
  if (likeness(named) == 1) return {named, "by its name"};
  const Column& front = columns[first];
  const bool is_flag = front.is_numeric() && front.distinct == 2;
  // In ratings it is the user who comes first. Letters, as labels, outnumber most grades too.
  const bool has_fewer = front.distinct <= std::max<int64_t>(back.distinct, 52);
  if (!job.data().columns().empty() && has_classes(front) &&
      (is_flag || (back.is_numeric() && has_fewer))) {
    return {first, "as it comes first and has few values"};
  }
  return {last, "as it comes last"};
}

size_t find_named(const std::vector<Column>& columns, const std::string& name,
                  const std::string& file) {
  std::vector<std::string> names;
  for (const Column& column : columns) names.push_back(column.name);

  const std::vector<size_t> found = data::ColumnNames(names).find(name);
  if (found.size() == 1) return found[0];
  throw InputError("--label: {} has no column {}{}; {}", file, quote(name),
                   found.empty() ? "" : " in just that spelling", suggest(name, names));
}

/// Grades do, and so do codes under a name that says so. Hundreds of codes are numbered in order.
bool numbers_classes(const Column& label, int64_t classes) {
  const bool repeat = 2 * classes <= label.filled - label.words;
  if (!label.is_whole && label.with_units == 0) return false;
  if (classes <= kMostGrades) return repeat || classes < 5;
  const auto is_in_order = [&](double code) { return !(code > 2.0 * classes); };
  return repeat && name_ends_in(label.name, "label labels class category intent topic id") &&
         (classes < 100 || !name_ends_in(label.name, "label labels") ||
          std::ranges::all_of(label.amounts, is_in_order));
}

Task choose_task(const Column& label, const Request& request, const config::Job& job) {
  const std::string name = quote(label.name);
  const int64_t classes = count_classes(label, job);
  if (classes == 0) throw InputError("the label, {}, is empty in every row", name);
  if (request.task == Task::kMultiLabel) return Task::kMultiLabel;
  if (!request.task &&
      (job.data().has_label_separator() || label_separator_of(label, /*is_sure=*/false))) {
    return Task::kMultiLabel;
  }
  if (2 * count_lists(label) > label.filled) {
    throw InputError(
        "the label, {}, has several values in most rows, which takes --task multilabel", name);
  }
  const bool has_amounts = !label.amounts.empty();
  if (request.task == Task::kRegression && (!has_amounts || classes == 1)) {
    throw InputError("--task regression needs numbers that vary, but the label, {}, has {}", name,
                     has_amounts ? "one" : quote(label.example));
  }
  if (request.task) return *request.task;
  if (classes <= 2) return Task::kBinary;
  if (has_amounts && !numbers_classes(label, classes)) {
    if (label.with_units <= std::max(most_strays(label.filled), job.data().max_bad_rows())) {
      return Task::kRegression;
    }
    throw InputError(
        "the label, {}, has values such as {} among its numbers; write plain numbers, or add "
        "--task classification to take each value for a class",
        name, quote(label.example));
  }
  if (10 * classes > 9 * std::ssize(label.cells) && label.cells.size() >= 20) {
    throw InputError(
        "the label, {}, has another value in nearly every row, so there are no classes to learn; "
        "name another column with --label",
        name);
  }
  return Task::kClasses;
}

void set_loss(Task task, config::Job& job) {
  config::Model& model = *job.mutable_model();
  model.set_loss(config::Model::CROSS_ENTROPY);
  if (task == Task::kBinary) model.set_loss(config::Model::BINARY_CROSS_ENTROPY);
  if (task == Task::kRegression) model.set_loss(config::Model::SQUARED_ERROR);
  if (task == Task::kMultiLabel) model.set_loss(config::Model::MULTI_LABEL);
}

/// Whether rows that agree in `cause` agree in `effect`, often enough to rule out chance.
template <class Cause, class Effect>
bool settles(const std::vector<Cause>& cause, const std::vector<Effect>& effect) {
  constexpr size_t kLeastAgreements = 8;
  std::unordered_map<Cause, Effect> effects;
  for (size_t row = 0; row < cause.size(); ++row) {
    if (effects.emplace(cause[row], effect[row]).first->second != effect[row]) return false;
  }
  return cause.size() - effects.size() >= std::max(kLeastAgreements, effects.size());
}

/// Over the rows that have both.
double correlation(const std::vector<double>& xs, const std::vector<double>& ys) {
  struct {
    double count, mean_x, mean_y, xx, yy, xy;
  } seen{};
  for (size_t row = 0; row < xs.size(); ++row) {
    const double x = xs[row] - seen.mean_x;
    const double y = ys[row] - seen.mean_y;
    if (std::isnan(x + y)) continue;
    seen.mean_x += x / ++seen.count;
    seen.mean_y += y / seen.count;
    seen.xx += x * (xs[row] - seen.mean_x);
    seen.yy += y * (ys[row] - seen.mean_y);
    seen.xy += x * (ys[row] - seen.mean_y);
  }
  constexpr double kLeastRows = 8;
  return seen.count < kLeastRows ? 0 : seen.xy / std::sqrt(seen.xx * seen.yy);
}

/// Whether the targets follow the amounts, along a line or any curve, by more than chance allows.
bool predicts(const std::vector<double>& amounts, const std::vector<double>& targets) {
  // Ties are broken at random, since the file may be sorted by its label.
  std::vector<std::tuple<double, uint64_t, double>> rows;
  for (size_t i = 0; i < amounts.size(); ++i) {
    if (!std::isnan(amounts[i])) rows.emplace_back(amounts[i], hash_combine(1, i), targets[i]);
  }
  std::ranges::sort(rows);
  std::vector<double> ordered;
  for (const auto& row : rows) ordered.push_back(std::get<2>(row));
  if (ordered.empty()) return false;
  const double with_next = correlation({ordered.begin() + 1, ordered.end()}, ordered);
  constexpr double kDeviations = 3.5;
  return std::max(with_next, std::abs(correlation(amounts, targets))) >
         kDeviations / std::sqrt(rows.size());
}

/// One huge row, as of totals, makes any two columns look alike, so the largest do not count.
bool is_rescaled(const std::vector<double>& amounts, std::vector<double> targets) {
  constexpr double kAlike = 0.99999;
  if (std::abs(correlation(amounts, targets)) < kAlike) return false;
  for (size_t i = 0; i < std::min<size_t>(targets.size() / 20, 50); ++i) {
    *std::ranges::max_element(targets, {}, [](double x) { return std::fmax(std::abs(x), 0); }) =
        NAN;
  }
  return std::abs(correlation(amounts, targets)) > kAlike;
}

bool is_monotonic(const std::vector<double>& numbers) {
  return std::ranges::is_sorted(numbers) || std::ranges::is_sorted(numbers, std::greater());
}

void weigh_amounts(const std::vector<double>& targets, bool is_regression, double scale,
                   Column& column) {
  // Ids follow the label this closely only by rare chance.
  constexpr double kLikeAnAmount = 0.25;
  if (column.role == Role::kIdOrNumber &&
      std::abs(correlation(column.amounts, targets)) > kLikeAnAmount) {
    column.role = Role::kNumber;
  }
  if (!(column.is_serial || column.is_unreadable) || !predicts(column.amounts, targets)) return;
  if (column.is_unreadable) {
    const int64_t rows = column.with_units + column.words;
    throw InputError(
        "the column {} helps to predict the label, but has {} where a plain number should be; "
        "remove units and empty the cells that have no number{}",
        quote(column.name), quote(column.example),
        2 * rows < column.filled ? fmt::format(", or add data.max_bad_rows={} to skip their rows",
                                               std::llround(rows * scale))
                                 : "");
  }
  // Cases are often numbered class by class, and rows in the order of their label.
  if (names_measure(column.name) || (is_regression && !is_monotonic(column.amounts))) {
    column.role = Role::kNumber;
  } else {
    column.reason += ", though it follows the label; add it to a feature if it is a measurement";
  }
}

/// Of two labels in sorted order: the one that a word names, or else the rarer. The trainer's
/// default is 1.
size_t choose_positive(const std::vector<std::string>& labels, const std::vector<int64_t>& rows) {
  constexpr std::string_view kYes =
      "yes y ja j da ano igen evet kyllä oui si sí true t positive pos";
  constexpr std::string_view kNo = "no n nein non false f negative neg normal legit ham benign";
  for (const size_t i : {0, 1}) {
    const std::string key = data::label_key(labels[i]);
    const std::string other = data::label_key(labels[1 - i]);
    const auto number = data::as_number(key, data::Notation::kPoint);
    const auto other_number = data::as_number(other, data::Notation::kPoint);
    if (number && other_number) return *number > *other_number ? i : 1 - i;
    if (is_among(key, kYes) || is_among(other, kNo)) return i;
    // As "no_click" does "click".
    if (other.ends_with(key) && (other.starts_with("no") || other.starts_with("un"))) return i;
  }
  for (const size_t i : {0, 1}) {
    if (label_likeness(labels[i]) == 2) return i;
  }
  return rows[0] < rows[1] ? 0 : 1;
}

}  // namespace

size_t choose_label(const std::vector<Column>& columns, const Request& request,
                    Proposal& proposal) {
  const auto [label, reason] =
      request.label ? std::pair(find_named(columns, *request.label, request.data.train()), "")
                    : guess_label(columns, request, proposal.job);
  proposal.job.mutable_data()->set_label(columns[label].name);
  if (!request.label) {
    proposal.tell("data.label", "Label: {}, {}. --label names another.", quote(columns[label].name),
                  reason);
  }
  const Task task = !request.task && are_ratings(columns[label], columns)
                        ? Task::kRegression
                        : choose_task(columns[label], request, proposal.job);
  set_loss(task, proposal.job);
  if (task == Task::kRegression) {
    proposal.tell("model.loss", "Task: regression. --task overrules that.");
  }
  if (task == Task::kMultiLabel && !proposal.job.data().has_label_separator()) {
    const std::string separator =
        label_separator_of(columns[label], request.task.has_value()).value_or("");
    if (!separator.empty()) proposal.job.mutable_data()->set_label_separator(separator);
  }
  return label;
}

void weigh_against_label(size_t label, double scale, std::vector<Column>& columns,
                         Proposal& proposal) {
  if (columns[label].distinct < 2) return;
  const bool is_regression = config::task_of(proposal.job) == Task::kRegression;
  const std::vector<double> targets =
      is_regression ? columns[label].amounts : number_classes(columns[label], proposal.job);
  std::vector<Column*> twins;
  bool has_others = false;
  for (Column& column : columns) {
    if (&column == &columns[label]) continue;
    const bool is_telling = settles(column.keys, targets);
    // The same classes under other names, or the same amounts in another unit.
    if ((is_telling && settles(targets, column.keys)) || column.keys == columns[label].keys ||
        (is_regression && is_rescaled(column.amounts, targets))) {
      twins.push_back(&column);
      continue;
    }
    weigh_amounts(targets, is_regression, scale, column);
    if (column.role == Role::kLeftOut) continue;
    has_others = true;
    // A measurement with many values may just tell the classes apart well.
    if (is_telling && column.role != Role::kText && 10 * column.distinct <= std::ssize(targets)) {
      proposal.tell("data.feature[0]",
                    "{} alone gives the label away; remove it if new rows lack it.",
                    quote(column.name));
    }
  }
  if (!has_others) return;
  for (Column* twin : twins) {
    twin->role = Role::kLeftOut;
    twin->reason = "the label in other words";
  }
}

std::vector<int64_t> settle_classes(const TrialRead& found, const Request& request,
                                    Proposal& proposal) {
  config::Data& settings = *proposal.job.mutable_data();
  const std::string name = quote(settings.label());
  std::map<std::string, size_t> places;
  std::vector<std::string> labels;
  std::vector<int64_t> rows;
  for (const auto& [spelling, count] : found.labels) {
    const size_t place =
        places.emplace(data::class_of(spelling, settings), labels.size()).first->second;
    if (place == labels.size()) labels.push_back(spelling);
    rows.resize(labels.size());
    rows[place] += count;
  }
  if (labels.size() == 1 && found.coverage.reach == 1) {
    throw InputError("the label, {}, is {} in every row, so there is nothing to learn", name,
                     quote(labels[0]));
  }
  if (request.task == Task::kBinary && labels.size() > 2) {
    throw InputError("--task binary needs two labels, but {} has {}; use --task classification",
                     name, quote_some(labels));
  }
  // If the rows come label by label, the stretches that were read may well have missed one.
  const bool may_lack = !found.coverage.is_whole() && found.label_changes <= std::ssize(labels);
  const Task task =
      request.task.value_or(labels.size() == 2 && !may_lack ? Task::kBinary : Task::kClasses);
  set_loss(task, proposal.job);
  proposal
      .tell("model.loss", "Task: {}, with {}{}. --task overrules that.",
            task == Task::kBinary ? "binary" : "classification", may_lack ? "at least " : "",
            counted(std::ssize(labels), "label"))
      .evidence = fmt::format("The labels are {}.", quote_some(labels));
  if (task == Task::kBinary && labels.size() == 2) {
    const std::string& chosen = labels[choose_positive(labels, rows)];
    // With several spellings, which label sorts last depends on which are the commonest.
    if (!settings.has_positive_label() && (chosen != labels[1] || found.labels.size() > 2)) {
      settings.set_positive_label(chosen);
    }
    proposal.tell("model.loss", "A score is the probability of {}; data.positive_label sets it.",
                  quote(settings.has_positive_label() ? settings.positive_label() : chosen));
  }
  return rows;
}

}  // namespace lockstep::init
