#include "trainer/data/examples.h"

#include <algorithm>

#include "base/hash.h"
#include "base/text.h"
#include "trainer/data/tokenizer.h"

namespace lockstep::data {

ExampleReader::ExampleReader(const config::Data& settings, const std::string& path, Labels labels)
    : settings_(&settings), table_(path, delimiter_for(path == "-" ? settings.train() : path)) {
  if (labels == Labels::kRequired) label_column_ = table_.find_column(settings.label());
  for (const config::Feature& feature : settings.feature()) {
    std::vector<size_t>& columns = feature_columns_.emplace_back();
    for (const std::string& name : feature.text().columns()) {
      columns.push_back(table_.find_column(name));
    }
    if (columns.empty()) columns.push_back(table_.find_column(feature.name()));
    if (std::ranges::count(columns, label_column_.value_or(SIZE_MAX)) != 0) {
      throw error_at(path, 1,
                     fmt::format("the column {} is the label, so the feature {} must not read it",
                                 quote(settings.label()), quote(feature.name())));
    }
  }
}

bool ExampleReader::next() {
  if (!table_.next(record_, /*keep_empty_rows=*/!label_column_)) return false;
  if (label_column_ && label().empty()) {
    throw error_at(path(), line(),
                   fmt::format("the label, {}, is empty", quote(settings_->label())));
  }
  return true;
}

std::string_view ExampleReader::label() const {
  return label_column_ ? trim(record_.cells[*label_column_]) : "";
}

const std::vector<std::string>& ExampleReader::tokens(int feature) {
  const config::Text& text = settings_->feature(feature).text();
  const auto split = text.tokenizer() == config::Text::WORDS ? split_words : split_at_whitespace;
  tokens_.clear();
  for (const size_t column : feature_columns_[feature]) split(record_.cells[column], tokens_);
  if (text.has_max_tokens() && std::ssize(tokens_) > text.max_tokens()) {
    tokens_.resize(text.max_tokens());
  }
  add_ngrams(tokens_, text.ngrams());
  return tokens_;
}

bool ExampleReader::is_empty(int feature) const {
  return std::ranges::all_of(feature_columns_[feature],
                             [&](size_t column) { return trim(record_.cells[column]).empty(); });
}

uint64_t ExampleReader::fingerprint(uint64_t seed) const {
  seed = hash_combine(seed, hash(label()));
  for (const std::vector<size_t>& columns : feature_columns_) {
    for (const size_t column : columns)
      seed = hash_combine(seed, hash(trim(record_.cells[column])));
  }
  return seed;
}

}  // namespace lockstep::data
