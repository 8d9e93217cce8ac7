#include "trainer/data/formats/keyed_cells.h"

#include <algorithm>

#include "base/text.h"
#include "trainer/data/formats/column_names.h"

namespace lockstep::data {
namespace {

std::string without_digits(std::string text) {
  std::erase_if(text, [](char c) { return c >= '0' && c <= '9'; });
  return text;
}

}  // namespace

KeyedCells::KeyedCells(const ReadRequest& request) : request_(&request) {
  for (const std::string& name : request.columns) {
    const size_t original = meanings_.emplace(name, columns_.size()).first->second.value_or(0);
    columns_.push_back({.name = name, .original = original});
    by_folded_name_.emplace(fold_name(name), original);
    if (request.is_training && name == request.settings->label()) label_ = original;
  }
}

void KeyedCells::begin_row(Row& row) {
  row_ = &row;
  for (Column& column : columns_) column.mentions = column.values = 0;
}

std::optional<size_t> KeyedCells::resolve(std::string_view name) {
  if (const auto known = meanings_.find(name); known != meanings_.end()) return known->second;
  std::optional<size_t> meaning;
  if (const auto alike = by_folded_name_.find(fold_name(name)); alike != by_folded_name_.end()) {
    meaning = alike->second;
  }
  constexpr size_t kMostRemembered = 4096;
  constexpr size_t kLongestRemembered = 256;
  if (meanings_.size() < columns_.size() + kMostRemembered && name.size() <= kLongestRemembered) {
    meanings_.emplace(name, meaning);
    if (!meaning) other_keys_.push_back({.name = std::string(name)});
  }
  return meaning;
}

std::optional<size_t> KeyedCells::find(std::string_view name) {
  const std::optional<size_t> index = resolve(name);
  if (!index) return std::nullopt;
  Column& column = columns_[*index];
  if (column.mentions == 0) ++column.rows;
  // The exact name outranks one that differs in case.
  const bool is_exact = name == column.name;
  if (column.mentions > 0 && is_exact != column.is_exact) {
    if (!is_exact) return std::nullopt;
    column.mentions = column.values = 0;
  }
  column.is_exact = is_exact;
  ++column.mentions;
  return index;
}

void KeyedCells::add(size_t column, std::string_view value) {
  Cell& cell = row_->cells[column];
  size_t& count = columns_[column].values;
  if (count == cell.size()) cell.emplace_back();
  cell[count++] = value;
}

void KeyedCells::note_null(const std::string& name) {
  for (Column& column : columns_) {
    if (column.rows == 0 && column.name.starts_with(name + '.')) column.rows = 1;
  }
}

void KeyedCells::note_shape(std::string_view name, Key::Shape shape) {
  const auto key = std::ranges::find(other_keys_, name, &Key::name);
  if (key != other_keys_.end()) key->shape = shape;
}

void KeyedCells::end_row() {
  ++rows_;
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (columns_[i].original == i) {
      row_->cells[i].resize(columns_[i].values);
    } else {
      row_->cells[i] = row_->cells[columns_[i].original];
      columns_[i].rows = columns_[columns_[i].original].rows;
    }
  }
  if (!label_ || columns_[*label_].mentions > 0 || !row_->problem.empty()) return;
  const Column& label = columns_[*label_];
  row_->problem = "the row has no " + (label.rows > 0 ? quote(label.name) : describe({label.name}));
}

bool KeyedCells::lacks_columns() const {
  return std::ranges::count(columns_, 0, &Column::rows) > 0;
}

std::vector<std::string> KeyedCells::absent_names() const {
  std::vector<std::string> names;
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (columns_[i].original == i && columns_[i].rows == 0) names.push_back(columns_[i].name);
  }
  return names;
}

bool KeyedCells::may_lack_columns() const {
  constexpr int64_t kFewRows = 10;
  const config::Data& settings = *request_->settings;
  if (request_->format != config::Data::SLOTS) return false;
  if (request_->is_training && request_->path == settings.train()) return false;
  std::vector<std::string> id_slots;
  for (const config::Feature& feature : settings.feature()) {
    if (feature.has_ids()) std::ranges::move(columns_of(feature), std::back_inserter(id_slots));
  }
  const auto is_id_slot = [&](const std::string& name) {
    return std::ranges::count(id_slots, name) > 0 && respelling(name).empty();
  };
  // Which also takes some slot to be there.
  const auto shows_sparse_input = [&](const Column& column) {
    return column.rows > 0 && column.name != settings.label() &&
           (rows_ < kFewRows || column.rows < rows_);
  };
  return std::ranges::any_of(columns_, shows_sparse_input) &&
         std::ranges::all_of(absent_names(), is_id_slot);
}

std::string KeyedCells::respelling(const std::string& name) const {
  // Slots are often numbered, and "f40" is no misspelling of "f41".
  const std::string letters = without_digits(name);
  if (letters.size() < 3) return {};
  std::vector<std::string> others;
  for (const Key& key : other_keys_) {
    if (without_digits(key.name) != letters) others.push_back(key.name);
  }
  const std::string suggestion = suggest(name, others);
  return suggestion.ends_with('?') ? " (" + suggestion + ")" : "";
}

std::string KeyedCells::describe(std::vector<std::string> names) const {
  constexpr size_t kMostListed = 8;
  for (std::string& name : names) name = quote(name) + respelling(name);
  std::ranges::stable_partition(names, [](const auto& text) { return text.ends_with(')'); });
  if (other_keys_.empty() || std::ranges::any_of(columns_, &Column::rows))
    return join_some(names, kMostListed);
  std::vector<std::string> others;
  for (const Key& key : other_keys_) others.push_back(quote(key.name));
  std::string text = fmt::format("{}; the input has {}", join_some(names, kMostListed),
                                 join_some(others, kMostListed));
  if (request_->format != config::Data::SLOTS) return text;
  return fmt::format("{} (if the pairs are the other way round, set data.value_first to {})", text,
                     !request_->settings->value_first());
}

std::string KeyedCells::describe_lack() const {
  return fmt::format("no row of {} has {}; if it is meant to be empty, give it {} in some row",
                     request_->path == "-" ? "stdin" : request_->path, describe(absent_names()),
                     request_->format == config::Data::SLOTS ? "an empty value" : "a null");
}

}  // namespace lockstep::data
