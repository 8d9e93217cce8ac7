#include "trainer/data/record.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <set>
#include <unordered_set>

#include "base/hash.h"
#include "base/text.h"
#include "config/tables.h"
#include "trainer/data/labels.h"
#include "trainer/data/tags.h"

namespace lockstep::data {
namespace {

using config::Task;

int32_t find_or(const auto& index, std::string_view name, int32_t otherwise) {
  const auto found = index.find(name);
  return found == index.end() ? otherwise : found->second;
}

int32_t word_of(double number) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  return std::bit_cast<int32_t>(static_cast<float>(std::clamp(number, -kLargest, kLargest)));
}

/// Negative as an integer and as a float, and no NaN, so that it marks the row for either loss.
int32_t word_of_unknown_label(std::string_view key) {
  constexpr auto kFirst = std::bit_cast<uint32_t>(-std::numeric_limits<float>::min());
  constexpr auto kLast = std::bit_cast<uint32_t>(-std::numeric_limits<float>::max());
  return static_cast<int32_t>(kFirst + hash(key) % (kLast - kFirst));
}

}  // namespace

void IdStats::add(uint64_t hash, int32_t row) {
  if (int32_t* known = ids_.find(hash)) {
    if (*known != row) *known = kSeveralRows;
  } else if (has_few()) {
    ids_.insert(hash, row);
  }
}

void IdStats::merge(const IdStats& other) {
  other.ids_.for_each([&](uint64_t hash, int32_t row) {
    add(hash, ids_.find(hash) == nullptr ? row : kSeveralRows);
  });
}

void IdStats::move_collisions(int64_t buckets, checkpoint::DataSummary::Vocabulary& moved) const {
  if (!has_few() || std::cmp_greater(ids_.size(), buckets)) return;
  std::unordered_set<uint64_t> taken;
  std::vector<uint64_t> movable;
  ids_.for_each([&](uint64_t hash, int32_t row) {
    if (row == kSeveralRows) {
      movable.push_back(hash);
    } else {
      taken.insert(hash % buckets);
    }
  });
  std::ranges::sort(movable);
  for (const uint64_t hash : movable) {
    if (!taken.insert(hash % buckets).second) moved.add_moved_hash(hash);
  }
  for (int32_t row = 0; moved.moved_to_size() < moved.moved_hash_size(); ++row) {
    if (!taken.contains(row)) moved.add_moved_to(row);
  }
}

IdRows::IdRows(int64_t buckets, const checkpoint::DataSummary::Vocabulary& moved)
    : buckets_(buckets) {
  for (int i = 0; i < moved.moved_hash_size(); ++i) {
    if (moved_.find(moved.moved_hash(i)) == nullptr) {
      moved_.insert(moved.moved_hash(i), moved.moved_to(i));
    }
  }
}

Encoder::Encoder(const Schema& schema, const Summary& summary)
    : schema_(schema), summary_(summary) {
  check_reads_text(schema.settings(), summary);
  for (int32_t id = 0; const std::string& label : summary.label()) label_ids_[label] = id++;
  for (int32_t id = 0; const std::string& label : summary.label()) {
    label_ids_by_key_.emplace(label_key(label), id++);
  }
  for (const auto& vocabulary : summary.vocabulary()) {
    Index& ids = token_ids_.emplace_back();
    for (int32_t id = 1; const std::string& token : vocabulary.token()) ids[token] = id++;
  }
  for (int i = 0; const config::Feature& feature : schema.settings().feature()) {
    id_rows_.emplace_back(feature.ids().buckets(), summary.vocabulary(i++));
  }
}

bool Encoder::encode(const Example& example, std::vector<int32_t>& words) const {
  if (schema_.task() == Task::kTagging) {
    encode_sentence(example, words);
    return false;
  }
  bool is_cut = false;
  if (schema_.task() != Task::kNextToken) encode_labels(example, words);
  for (int i = 0; const config::Feature& feature : schema_.settings().feature()) {
    if (feature.has_text()) is_cut |= encode_text(example, i, words);
    if (feature.has_ids()) encode_ids(example, i, words);
    if (feature.has_numbers()) encode_numbers(example, i, words);
    ++i;
  }
  return is_cut;
}

std::optional<std::string_view> Encoder::unknown_label(const Example& example) const {
  if (label_ids_.empty()) return std::nullopt;
  for (const std::string& label : schema_.labels(example)) {
    if (label_id(trim(label)) == kUnknownLabel) return trim(label);
  }
  return std::nullopt;
}

bool Encoder::knows_a_label_of(const Example& example) const {
  return std::ranges::any_of(schema_.labels(example), [&](const std::string& label) {
    return label_id(trim(label)) != kUnknownLabel;
  });
}

int32_t Encoder::label_id(std::string_view label) const {
  if (const auto found = label_ids_.find(label); found != label_ids_.end()) return found->second;
  // Even among exact labels, 1.0 is the 1 of a data frame that has gaps.
  if (schema_.settings().exact_labels() && !parse_decimal(label)) return kUnknownLabel;
  const auto found = label_ids_by_key_.find(label_key(label));
  return found == label_ids_by_key_.end() ? kUnknownLabel : found->second;
}

int32_t Encoder::label_word(std::string_view label) const {
  const int32_t id = label_id(label);
  if (id != kUnknownLabel) return schema_.task() == Task::kBinary ? word_of(id) : id;
  return schema_.task() == Task::kTagging
             ? Tag::of(label).as_unknown_label()
             : word_of_unknown_label(class_of(label, schema_.settings()));
}

void Encoder::encode_labels(const Example& example, std::vector<int32_t>& words) const {
  if (schema_.task() == Task::kRegression) {
    words.push_back(word_of(output_for_label(summary_, example.target)));
  } else if (schema_.task() == Task::kMultiLabel) {
    std::set<int32_t> labels;
    const auto is_known = [&](const std::string& label) {
      return label_id(label) != kUnknownLabel;
    };
    for (const std::string& label : schema_.labels(example)) {
      labels.insert(label_word(label));
      if (is_known(label)) continue;
      if (const auto fault = fault_of_unsplit(label, schema_.settings(), is_known)) {
        throw InputError("the label, {}, {}", quote(schema_.settings().label()), *fault);
      }
    }
    words.push_back(static_cast<int32_t>(labels.size()));
    words.insert(words.end(), labels.begin(), labels.end());
  } else {
    words.push_back(label_word(schema_.label(example)));
  }
  encode_weight(example, words);
}

void Encoder::encode_weight(const Example& example, std::vector<int32_t>& words) const {
  if (schema_.settings().has_weight())
    words.push_back(word_of(example.weight / summary_.mean_weight()));
}

void Encoder::encode_word(std::string_view word, int feature, std::vector<int32_t>& ids) const {
  if (const SubwordFeature* subwords = schema_.subwords(feature)) {
    subwords->encode_word(trim(word), ids);
    return;
  }
  const bool is_sequence = schema_.settings().feature(feature).text().has_char_ngrams();
  const size_t first = ids.size();
  if (is_sequence) ids.push_back(0);
  const auto add = [&](std::string_view token) { ids.push_back(token_id(feature, token)); };
  schema_.for_each_token_of(word, feature, std::cref(add));
  if (is_sequence) ids[first] = static_cast<int32_t>(ids.size() - first - 1);
}

void Encoder::encode_sentence(const Example& example, std::vector<int32_t>& record) const {
  const Cell& sentence = schema_.words(example, 0);
  const std::span<const std::string> tags = schema_.labels(example);
  const config::Text& text = schema_.settings().feature(0).text();
  const SubwordFeature* subwords = schema_.subwords(0);
  const auto prefix =
      subwords != nullptr ? subwords->tokenizer().prefix() : std::span<const int32_t>();
  const auto suffix =
      subwords != nullptr ? subwords->tokenizer().suffix() : std::span<const int32_t>();
  const size_t room = text.has_max_tokens() ? text.max_tokens() - suffix.size() : SIZE_MAX;

  // The first feature decides the windows, since with several there is only one.
  std::vector<std::vector<int32_t>> windows;
  std::vector<int32_t> ids;
  const auto add_special = [&](std::span<const int32_t> tokens) {
    ids.insert(ids.end(), tokens.begin(), tokens.end());
    windows.back().insert(windows.back().end(), tokens.size(), kNoLabel);
  };
  windows.emplace_back();
  add_special(prefix);
  std::vector<int32_t> pieces;
  for (size_t i = 0; i < sentence.size(); ++i) {
    pieces.clear();
    encode_word(sentence[i], 0, pieces);
    const size_t tokens = subwords != nullptr ? pieces.size() : 1;
    if (windows.back().size() + tokens > room) {
      add_special(suffix);
      windows.emplace_back();
      add_special(prefix);
    }
    ids.insert(ids.end(), pieces.begin(), pieces.end());
    windows.back().push_back(tags.empty() ? 0 : label_word(tags[i]));
    windows.back().insert(windows.back().end(), tokens - 1, kNoLabel);
  }
  add_special(suffix);

  SentenceHead head{.words = static_cast<int32_t>(sentence.size()),
                    .windows = static_cast<int32_t>(windows.size())};
  for (const std::vector<int32_t>& labels : windows)
    head.tokens += static_cast<int32_t>(labels.size());
  std::ranges::copy(std::bit_cast<SentenceHead::Stored>(head), std::back_inserter(record));
  for (const std::vector<int32_t>& labels : windows) {
    record.push_back(static_cast<int32_t>(labels.size()));
    record.insert(record.end(), labels.begin(), labels.end());
  }
  encode_weight(example, record);
  record.insert(record.end(), ids.begin(), ids.end());
  for (int feature = 1; feature < schema_.settings().feature_size(); ++feature) {
    for (const std::string& word : schema_.words(example, feature))
      encode_word(word, feature, record);
  }
}

int32_t Encoder::token_id(int feature, std::string_view token) const {
  const int32_t buckets = schema_.settings().feature(feature).text().buckets();
  if (buckets > 0) return static_cast<int32_t>(hash(token) % buckets);
  const bool is_scored = schema_.task() == Task::kNextToken && token != kUnknownToken;
  return find_or(token_ids_.at(feature), token, is_scored ? kUnknownWord : 0);
}

bool Encoder::encode_text(const Example& example, int feature, std::vector<int32_t>& words) const {
  const bool has_length = schema_.task() != Task::kNextToken;
  const size_t first = words.size();
  if (has_length) words.push_back(0);
  bool is_cut = false;
  if (const SubwordFeature* subwords = schema_.subwords(feature); subwords == nullptr) {
    const auto add = [&](std::string_view token) { words.push_back(token_id(feature, token)); };
    schema_.for_each_token(example, feature, std::cref(add));
    if (schema_.has_prompts() && words.size() == first) add("\n");
  } else if (has_length) {
    std::string buffer;
    is_cut = subwords->encode_example(schema_.text(example, feature, buffer), words);
  } else {
    encode_subword_stream(schema_, example, words);
  }
  if (has_length) words[first] = static_cast<int32_t>(words.size() - first - 1);
  return is_cut;
}

void Encoder::encode_ids(const Example& example, int feature, std::vector<int32_t>& words) const {
  const config::Ids& settings = schema_.settings().feature(feature).ids();
  const bool is_wide = config::has_wide_ids(schema_.settings().feature(feature));
  size_t columns_begun = 0;
  size_t length_at = 0;
  const auto begin_columns = [&](size_t count) {
    for (; columns_begun < count; ++columns_begun) {
      length_at = words.size();
      words.push_back(0);
    }
  };
  const auto add = [&](const Id& id) {
    begin_columns(id.column + 1);
    const int64_t row = settings.vocabulary()
                            ? find_or(token_ids_[feature], schema_.token_of(id, feature), 0)
                            : id_rows_[feature](id.hash);
    words.push_back(static_cast<int32_t>(row));
    if (is_wide) words.push_back(static_cast<int32_t>(row >> 32));
    if (settings.weighted()) words.push_back(word_of(id.weight));
    words[length_at] = static_cast<int32_t>(words.size() - length_at - 1);
  };
  schema_.for_each_id(example, feature, std::cref(add));
  begin_columns(schema_.cells(example, feature).size());
}

void Encoder::encode_numbers(const Example& example, int feature,
                             std::vector<int32_t>& words) const {
  const config::Numbers& settings = schema_.settings().feature(feature).numbers();
  for (int i = 0; double number : schema_.numbers(example, feature)) {
    if (std::isnan(number) && settings.has_missing()) number = settings.missing();
    if (settings.transform() == config::Numbers::SIGNED_LOG1P) {
      number = std::copysign(std::log1p(std::abs(number)), number);
    } else if (settings.transform() == config::Numbers::STANDARDIZE) {
      const Summary::Statistics& statistics = summary_.statistics(feature);
      number = (number - statistics.mean(i)) / statistics.deviation(i);
    }
    words.push_back(word_of(std::isnan(number) ? 0 : number));
    ++i;
  }
}

void encode_subword_stream(const Schema& schema, const Example& example,
                           std::vector<int32_t>& ids) {
  const SubwordFeature& subwords = *schema.subwords(0);
  std::string buffer;
  const std::string_view text = schema.text(example, 0, buffer);
  if (schema.has_prompts()) {
    std::ranges::copy(subwords.encode_prompt(text), std::back_inserter(ids));
  } else if (schema.settings().format() == config::Data::TEXT) {
    subwords.tokenizer().encode(text, ids);
  } else {
    subwords.encode_document(text, ids);
  }
}

void check_reads_text(const config::Data& settings, const Summary& summary) {
  if (!settings.has_next_token()) return;
  const Vocabulary& vocabulary = summary.vocabulary(0);
  if (vocabulary.id_count() == 0 || !vocabulary.tokenizer_json().empty()) return;
  throw InputError(
      "the model was trained on ready token ids with no data.feature[0].text.tokenizer_file, so it "
      "can neither read text nor write it");
}

std::string describe_cut_rows(int64_t cut, int64_t rows) {
  return fmt::format("cut the text of {} of {} short, to fit `max_tokens`", cut,
                     counted(rows, "row"));
}

int32_t end_of_row_id(const Summary& summary) {
  const auto& tokens = summary.vocabulary(0).token();
  const auto found = std::ranges::find(tokens, kEndOfRow);
  return found == tokens.end() ? 0 : static_cast<int32_t>(found - tokens.begin()) + 1;
}

}  // namespace lockstep::data
