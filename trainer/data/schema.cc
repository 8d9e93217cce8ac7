#include "trainer/data/schema.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/hash.h"
#include "base/text.h"
#include "config/tables.h"
#include "config/tokens.h"
#include "trainer/data/dates.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/labels.h"
#include "trainer/data/numbers.h"

namespace lockstep::data {
namespace {

using config::Task;

/// Data frames write a column of whole numbers as 17.0 once one of its cells is empty.
std::string_view without_zero_fraction(std::string_view id) {
  const bool has_one =
      id.size() > 2 && id.ends_with(".0") && id.find_first_not_of("-0123456789") == id.size() - 2;
  return has_one ? id.substr(0, id.size() - 2) : id;
}

/// No character before U+0300 is a mark, and each one from there on starts with such a byte.
bool may_have_marks(std::string_view id) {
  return std::ranges::any_of(id, [](unsigned char byte) { return byte >= 0xCC; });
}

/// Visits the trimmed values of a cell of ids, but for empty ones.
void for_each_value(const Cell& cell, const std::string& separator, const auto& visit) {
  for (const std::string_view list : cell) {
    for (size_t at = 0, end = 0; end != std::string_view::npos; at = end + separator.size()) {
      end = separator.empty() ? std::string_view::npos : list.find(separator, at);
      if (const std::string_view value = trim(list.substr(at, end - at)); !value.empty()) {
        visit(value);
      }
    }
  }
}

/// Normalising makes at most two tokens of a byte, so few rows need theirs counted.
bool may_exceed(std::span<const Cell> cells, int64_t tokens) {
  int64_t bytes = 0;
  for (const Cell& cell : cells) {
    for (const std::string& value : cell) bytes += std::ssize(value);
  }
  return 2 * bytes > tokens;
}

/// One value becomes its words, and a list stays as it is.
void split_into_words(Cell& cell) {
  if (cell.size() != 1) return;
  const std::string text = std::move(cell[0]);
  cell.clear();
  split_at_whitespace(text, [&](std::string_view word) {
    cell.emplace_back(word);
    return cell.size() <= Schema::kMostTokens;
  });
}

/// Takes the weight off `id:weight`.
float take_weight(std::string_view& value) {
  const size_t colon = value.rfind(':');
  const std::optional<double> weight =
      colon == std::string_view::npos ? std::nullopt : parse_decimal(value.substr(colon + 1));
  if (!weight || std::abs(*weight) > std::numeric_limits<float>::max()) {
    throw InputError("{} is not an id, a colon and a 32-bit number", quote(value));
  }
  value = value.substr(0, colon);
  // One price among counts would drown them all.
  const double size = std::abs(*weight);
  return static_cast<float>(size <= 1 ? *weight : std::copysign(1 + std::log(size), *weight));
}

}  // namespace

int64_t number_count(const config::Feature& feature) {
  const config::Numbers& numbers = feature.numbers();
  const int64_t cells =
      feature.has_numbers() ? std::max(numbers.columns_size(), numbers.size()) : 0;
  return numbers.dates() ? cells * kNumbersOfMoment : cells;
}

Schema::Schema(const config::Job& job, Labels labels, const Vocabularies& vocabularies)
    : job_(&job),
      task_(config::task_of(job)),
      has_label_(labels == Labels::kRequired && task_ != Task::kNextToken),
      has_prompts_(labels == Labels::kIgnored && config::has_verbatim_stream(job.data())) {
  if (has_label_) columns_.push_back(settings().label());
  first_column_.push_back(columns_.size());
  salts_.resize(columns_.size());
  is_verbatim_.resize(columns_.size());
  for (int i = 0; i < settings().feature_size(); ++i) {
    const config::Feature& feature = settings().feature(i);
    subwords_.push_back(feature.text().has_tokenizer_file() && !vocabularies.empty()
                            ? std::make_shared<SubwordFeature>(settings(), i, vocabularies[i])
                            : nullptr);
    const bool is_unsalted = config::has_unsalted_ids(job, i);
    for (const std::string& column : columns_of(feature)) {
      if (has_label_ && fold_name(column) == fold_name(settings().label())) {
        throw InputError("the column {} is the label, so the feature {} must not read it",
                         quote(settings().label()), quote(feature.name()));
      }
      if (settings().has_weight() && fold_name(column) == fold_name(settings().weight())) {
        throw InputError("the column {} is data.weight, so the feature {} must not read it",
                         quote(column), quote(feature.name()));
      }
      columns_.push_back(column);
      salts_.push_back(is_unsalted ? 0 : hash(ascii_lower(trim(column))));
      is_verbatim_.push_back(config::token_kind(settings(), i) != config::TokenKind::kWords);
    }
    first_column_.push_back(columns_.size());
    first_number_.push_back(first_number_.back() + number_count(feature));
  }
}

Schema Schema::with_weights() const {
  Schema weighted = *this;
  weighted.has_weight_ = settings().has_weight();
  if (weighted.has_weight_) weighted.columns_.push_back(settings().weight());
  return weighted;
}

void Schema::interpret(Example& example) const {
  example.numbers.clear();
  example.weight = 1;
  if (!example.row.problem.empty()) return;
  size_t column = 0;
  try {
    for (int i = 0; i < settings().feature_size(); ++i) {
      for (column = first_column_[i]; column < first_column_[i + 1]; ++column) {
        if (task_ == Task::kTagging) {
          read_words(example, i);
        } else {
          read_cell(column, settings().feature(i), example.row.cells[column], example.numbers);
        }
      }
    }
    if (has_weight_) example.weight = read_weight(example.row.cells[column]);
    // Last, since a row of totals, which its numbers give away, may have no label.
    column = 0;
    if (has_label_) read_label(example);
  } catch (const AmbiguousCell& error) {
    throw AmbiguousCell("column {}: {}", quote(columns_[column]), error.what());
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
  if (task_ == Task::kTagging) return words(example, feature).size() > kMostTokens;
  if (!kind.has_text() || kind.text().has_max_tokens() || task_ == Task::kNextToken) return false;
  if (!may_exceed(cells(example, feature), kMostTokens)) return false;
  if (const SubwordFeature* found = subwords(feature)) {
    std::string buffer;
    std::vector<int32_t> ids;
    found->tokenizer().encode(text(example, feature, buffer), ids, kMostTokens + 1);
    return ids.size() > kMostTokens;
  }
  int64_t count = 0;
  for (const Cell& cell : cells(example, feature)) {
    count += count_tokens(cell, feature, kMostTokens + 1);
  }
  return std::cmp_greater(count, kMostTokens);
}

bool Schema::read_list(Cell& cell, std::optional<Cell> (&parse)(std::string_view)) const {
  if (cell.size() != 1 || !settings().read_lists()) return false;
  std::optional<Cell> list = parse(cell[0]);
  if (!list) return false;
  cell = *std::move(list);
  return true;
}

void Schema::read_words(Example& example, int feature) const {
  Cell& cell = example.row.cells[first_column_[feature]];
  if (!example.row.has_only_lists && !read_list(cell, as_list)) split_into_words(cell);
  if (const size_t expected = words(example, 0).size(); cell.size() != expected) {
    throw InputError("has {}, and {} has {}", counted(std::ssize(cell), "word"),
                     quote(columns_[first_column_[0]]), expected);
  }
}

double Schema::read_weight(const Cell& cell) const {
  if (cell.size() > 1) throw InputError("has {} values, and a row has one weight", cell.size());
  const std::string_view text = cell.empty() ? "" : trim(cell[0]);
  const std::optional<double> weight = parse_number(text, notation_of(settings()));
  if (!weight || *weight < 0) {
    throw InputError("a weight must be a number of at least 0, not {}", quote(text));
  }
  return *weight;
}

void Schema::read_label(Example& example) const {
  Cell& cell = example.row.cells[0];
  if (config::has_label_lists(task_)) {
    const bool is_list = example.row.has_only_lists || read_list(cell, as_label_list);
    if (!is_list && task_ == Task::kTagging && !settings().has_label_separator())
      split_into_words(cell);
    Cell labels;
    for_each_value(cell, settings().label_separator(),
                   [&](std::string_view label) { labels.emplace_back(label); });
    cell = std::move(labels);
    if (task_ == Task::kTagging) {
      check_tags(cell, std::ssize(words(example, 0)), settings());
    } else {
      check_label_set(cell, settings());
    }
    return;
  }
  if (cell.size() > 1) {
    throw InputError(
        "has {} values, and a row can have only one, unless model.loss is MULTI_LABEL or "
        "data.tagging is true",
        cell.size());
  }
  if (label(example).empty()) throw InputError("is empty");
  if (task_ != Task::kRegression) {
    check_is_class(label(example), settings());
    return;
  }
  std::optional<double> value;
  try {
    value = parse_number(label(example), notation_of(settings()));
  } catch (const AmbiguousCell&) {
    throw;
  } catch (const InputError& error) {
    throw InputError("must be a number for SQUARED_ERROR, and {}", error.what());
  }
  if (!value) throw InputError("is missing: {}", quote(label(example)));
  example.target = *value;
}

void Schema::read_cell(size_t column, const config::Feature& feature, Cell& cell,
                       std::vector<double>& numbers) const {
  // A list of numbers has more forms than others, which `read_numbers` knows.
  if (task_ != Task::kNextToken && !is_verbatim_[column] && feature.numbers().size() == 1) {
    read_list(cell, as_list);
  }
  if (feature.numbers().dates()) {
    read_moment(cell, numbers);
  } else if (feature.has_numbers()) {
    read_numbers(cell, feature.numbers().size(), numbers);
  } else if (feature.ids().weighted()) {
    for_each_value(cell, feature.ids().separator(),
                   [](std::string_view value) { take_weight(value); });
  }
}

void Schema::read_moment(const Cell& cell, std::vector<double>& numbers) const {
  if (cell.size() > 1) throw InputError("has {} values, and can have one date", cell.size());
  if (const auto moment =
          parse_moment(cell.empty() ? "" : trim(cell[0]), date_order_of(settings()))) {
    std::ranges::copy(numbers_of(*moment), std::back_inserter(numbers));
  } else {
    numbers.insert(numbers.end(), kNumbersOfMoment, NAN);
  }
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

std::span<const std::string> Schema::labels(const Example& example) const {
  return has_label_ ? example.row.cells[0] : std::span<const std::string>();
}

std::span<const Cell> Schema::cells(const Example& example, int feature) const {
  return std::span(example.row.cells)
      .subspan(first_column_[feature], first_column_[feature + 1] - first_column_[feature]);
}

std::span<const double> Schema::numbers(const Example& example, int feature) const {
  return std::span(example.numbers)
      .subspan(first_number_[feature], first_number_[feature + 1] - first_number_[feature]);
}

std::string_view Schema::text(const Example& example, int feature, std::string& buffer) const {
  const std::span<const Cell> all = cells(example, feature);
  if (all.size() == 1 && all[0].size() == 1) return all[0][0];
  buffer.clear();
  for (const Cell& cell : all) {
    for (const std::string& value : cell) {
      if (!buffer.empty() && !value.empty()) buffer += ' ';
      buffer += value;
    }
  }
  return buffer;
}

void Schema::split(const Cell& cell, int feature, const TokenVisitor& visit) const {
  for (const std::string& value : cell) {
    if (!split_text(settings().feature(feature).text(), value, visit)) return;
  }
}

int64_t Schema::count_tokens(const Cell& cell, int feature, int64_t most) const {
  int64_t count = 0;
  split(cell, feature, [&](std::string_view /*token*/) { return ++count < most; });
  return count;
}

std::vector<int64_t> Schema::share_tokens(const Example& example, int feature) const {
  int64_t room = settings().feature(feature).text().max_tokens();
  std::vector<int64_t> shares;
  for (const Cell& cell : cells(example, feature)) {
    shares.push_back(count_tokens(cell, feature, room));
  }
  // Short columns come first, and leave the others what they do not need.
  std::vector<size_t> order(shares.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t column) { return shares[column]; });
  for (int64_t left = std::ssize(order); const size_t column : order) {
    shares[column] = std::min(shares[column], (room + left - 1) / left);
    room -= shares[column];
    --left;
  }
  return shares;
}

void Schema::for_each_token(const Example& example, int feature,
                            const std::function<void(std::string_view)>& visit) const {
  const config::Text& text = settings().feature(feature).text();
  if (task_ == Task::kTagging) {
    for (const std::string& word : words(example, feature)) for_each_token_of(word, feature, visit);
    return;
  }
  thread_local std::vector<std::string> for_ngrams;
  for_ngrams.clear();
  int64_t room = text.has_max_tokens() ? text.max_tokens() : INT64_MAX;
  const auto take = [&](std::string_view token) {
    visit(token);
    if (text.has_char_ngrams()) for_each_char_ngram(token, text.char_ngrams(), visit);
    if (text.ngrams() > 1) for_ngrams.emplace_back(token);
    return --room > 0;
  };
  if (text.tokenizer() == config::Text::CHARACTERS) {
    std::string buffer;
    split_characters(this->text(example, feature, buffer), std::cref(take));
    // The rows of TEXT come with their own newlines.
    const bool is_document = settings().format() != config::Data::TEXT && !has_prompts_;
    if (task_ == Task::kNextToken && is_document) visit("\n");
  } else {
    std::vector<int64_t> shares;
    if (text.has_max_tokens() && text.columns_size() > 1 &&
        may_exceed(cells(example, feature), room)) {
      shares = share_tokens(example, feature);
    }
    for (size_t column = 0; const Cell& cell : cells(example, feature)) {
      if (!shares.empty()) room = shares[column++];
      if (room > 0) split(cell, feature, std::cref(take));
    }
    if (task_ == Task::kNextToken) visit(kEndOfRow);
  }
  for_each_ngram(for_ngrams, text.ngrams(), visit);
}

void Schema::for_each_token_of(std::string_view word, int feature,
                               const std::function<void(std::string_view)>& visit) const {
  const config::Text& text = settings().feature(feature).text();
  std::string token(trim(word));
  if (text.tokenizer() == config::Text::WORDS) {
    token = fold_case(token).value_or(token);
  } else if (may_have_marks(token)) {
    token = composed(token);
  }
  visit(token);
  if (text.has_char_ngrams()) for_each_char_ngram(token, text.char_ngrams(), visit);
}

void Schema::for_each_id(const Example& example, int feature,
                         const std::function<void(const Id&)>& visit) const {
  const config::Ids& ids = settings().feature(feature).ids();
  for (Id id; const Cell& cell : cells(example, feature)) {
    for_each_value(cell, ids.separator(), [&](std::string_view value) {
      if (ids.weighted()) id.weight = take_weight(value);
      const bool is_composed = may_have_marks(value) && !settings().exact_labels();
      const std::string spelling = is_composed ? composed(value) : "";
      id.value = is_composed ? spelling : without_zero_fraction(value);
      id.hash = hash(id.value, salts_[first_column_[feature] + id.column]);
      visit(id);
    });
    ++id.column;
  }
}

std::string Schema::token_of(const Id& id, int feature) const {
  const size_t column = first_column_[feature] + id.column;
  if (salts_[column] == 0 || first_column_[feature + 1] - first_column_[feature] == 1)
    return std::string(id.value);
  return fmt::format("{}={}", ascii_lower(trim(columns_[column])), id.value);
}

void Schema::hash_cells(const Example& example, std::vector<uint64_t>& hashes) const {
  for (size_t column = 0; column < first_column_.back(); ++column) {
    const Cell& cell = example.row.cells[column];
    const auto value = [&](size_t i) {
      return is_verbatim_[column] ? std::string_view(cell[i]) : trim(cell[i]);
    };
    uint64_t content = hash(cell.empty() ? "" : value(0));
    for (size_t i = 1; i < cell.size(); ++i) content = hash(value(i), content);
    hashes.push_back(content);
  }
}

}  // namespace lockstep::data
