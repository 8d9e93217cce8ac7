#include "trainer/data/schema.h"

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "base/text.h"
#include "trainer/data/numbers.h"

namespace lockstep::data {

using config::Task;

int64_t number_count(const config::Feature& feature) {
  const config::Numbers& numbers = feature.numbers();
  return feature.has_numbers() ? std::max(numbers.columns_size(), numbers.size()) : 0;
}

Schema::Schema(const config::Job& job, Labels labels)
    : job_(&job),
      task_(config::task_of(job)),
      has_label_(labels == Labels::kRequired && task_ != Task::kNextToken) {
  if (has_label_) columns_.push_back(settings().label());
  first_column_.push_back(columns_.size());
  for (const config::Feature& feature : settings().feature()) {
    for (const std::string& column : columns_of(feature)) {
      if (has_label_ && fold_name(column) == fold_name(settings().label())) {
        throw InputError("the column {} is the label, so the feature {} must not read it",
                         quote(settings().label()), quote(feature.name()));
      }
      columns_.push_back(column);
    }
    first_column_.push_back(columns_.size());
    first_number_.push_back(first_number_.back() + number_count(feature));
  }
}

void Schema::interpret(Example& example) const {
  example.numbers.clear();
  if (!example.row.problem.empty()) return;
  size_t column = 0;
  try {
    if (has_label_) read_label(example);
    for (int i = 0; i < settings().feature_size(); ++i) {
      if (!settings().feature(i).has_numbers()) continue;
      for (column = first_column_[i]; column < first_column_[i + 1]; ++column) {
        read_numbers(example.row.cells[column], settings().feature(i).numbers().size(),
                     example.numbers);
      }
    }
  } catch (const InputError& error) {
    const std::string name = quote(columns_[column]);
    example.row.problem = has_label_ && column == 0
                              ? fmt::format("the label, {}, {}", name, error.what())
                              : fmt::format("column {}: {}", name, error.what());
  }
  for (int i = 0; i < settings().feature_size() && example.row.problem.empty(); ++i) {
    if (!has_too_many_tokens(example, i)) continue;
    example.row.problem = fmt::format(
        "the feature {} has more than {} tokens; data.feature[{}].text.max_tokens cuts it short",
        quote(settings().feature(i).name()), kMostTokens, i);
  }
}

bool Schema::has_too_many_tokens(const Example& example, int feature) const {
  const config::Feature& kind = settings().feature(feature);
  if (!kind.has_text() || kind.text().has_max_tokens() || task_ == Task::kNextToken) return false;
  // Normalising makes at most two tokens of a byte, so few rows need to be counted.
  size_t bytes = 0;
  for (const Cell& cell : cells(example, feature)) {
    for (const std::string& value : cell) bytes += value.size();
  }
  if (2 * bytes <= kMostTokens) return false;
  size_t count = 0;
  split(example, feature, [&](std::string_view /*token*/) { return ++count <= kMostTokens; });
  return count > kMostTokens;
}

void Schema::read_label(Example& example) const {
  if (const size_t count = example.row.cells[0].size(); count > 1) {
    throw InputError("has {} values, and a row can have only one", count);
  }
  if (label(example).empty()) throw InputError("is empty");
  if (task_ != Task::kRegression) return;
  std::optional<double> value;
  try {
    value = parse_number(label(example), notation_of(settings()));
  } catch (const InputError& error) {
    throw InputError("must be a number for SQUARED_ERROR, and {}", error.what());
  }
  if (!value) throw InputError("is missing: {}", quote(label(example)));
  example.target = static_cast<float>(*value);
}

void Schema::read_numbers(const Cell& cell, size_t count, std::vector<double>& numbers) const {
  const size_t first = numbers.size();
  const Notation notation = notation_of(settings());
  const auto add = [&](std::string_view text) {
    numbers.push_back(parse_number(text, notation).value_or(NAN));
  };
  if (cell.size() == 1 && count > 1) {
    std::vector<std::string_view> items = split_numbers(cell[0], notation);
    if (items.size() == count + 1 && items.back().empty()) items.pop_back();  // As in "1;2;3;".
    std::ranges::for_each(items, add);
  } else {
    std::ranges::for_each(cell, add);
  }
  const size_t found = numbers.size() - first;
  if (found != count && found != 0) {
    throw InputError("has {} numbers, and its feature's `size` is {}", found, count);
  }
  numbers.resize(first + count, NAN);
}

std::string_view Schema::label(const Example& example) const {
  return has_label_ && !example.row.cells[0].empty() ? trim(example.row.cells[0][0]) : "";
}

std::span<const Cell> Schema::cells(const Example& example, int feature) const {
  return std::span(example.row.cells)
      .subspan(first_column_[feature], first_column_[feature + 1] - first_column_[feature]);
}

std::span<const double> Schema::numbers(const Example& example, int feature) const {
  return std::span(example.numbers)
      .subspan(first_number_[feature], first_number_[feature + 1] - first_number_[feature]);
}

void Schema::split(const Example& example, int feature, const TokenVisitor& visit) const {
  const bool has_words = settings().feature(feature).text().tokenizer() == config::Text::WORDS;
  for (const Cell& cell : cells(example, feature)) {
    for (const std::string& value : cell) {
      if (!(has_words ? split_words : split_at_whitespace)(value, visit)) return;
    }
  }
}

void Schema::for_each_token(const Example& example, int feature,
                            const std::function<void(std::string_view)>& visit) const {
  const config::Text& text = settings().feature(feature).text();
  thread_local std::vector<std::string> for_ngrams;
  for_ngrams.clear();
  int64_t room = text.has_max_tokens() ? text.max_tokens() : INT64_MAX;
  const auto take = [&](std::string_view token) {
    visit(token);
    if (text.ngrams() > 1) for_ngrams.emplace_back(token);
    return --room > 0;
  };
  split(example, feature, std::cref(take));
  if (task_ == Task::kNextToken) visit(kEndOfRow);
  for_each_ngram(for_ngrams, text.ngrams(), visit);
}

uint64_t Schema::fingerprint(const Example& example, uint64_t seed) const {
  for (const Cell& cell : std::span(example.row.cells).first(columns_.size())) {
    uint64_t content = hash(cell.empty() ? "" : trim(cell[0]));
    for (size_t i = 1; i < cell.size(); ++i) content = hash(trim(cell[i]), content);
    seed = hash_combine(seed, content);
  }
  return seed;
}

}  // namespace lockstep::data
