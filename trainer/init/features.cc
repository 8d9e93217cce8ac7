#include "trainer/init/features.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>
#include <unordered_set>

#include "base/hash.h"
#include "base/text.h"
#include "trainer/data/schema.h"
#include "trainer/init/config_text.h"

namespace lockstep::init {
namespace {

using config::Numbers;
using Columns = std::vector<const Column*>;

/// How many different items an input has, if a sample of one in `scale` has `seen`. By Heaps' law,
/// a vocabulary grows with a power of the text's length that is below one.
int64_t extrapolate(size_t seen, double scale) { return std::llround(seen * std::pow(scale, 0.7)); }

/// A power of two with room for `ids`. A table with its optimizer's state stays below 1 GB.
int32_t buckets_for(int64_t ids, int64_t least, int64_t most) {
  return static_cast<int32_t>(std::bit_ceil<uint64_t>(std::clamp(ids, least, most)));
}

/// Of the sample.
struct TokenStats {
  int64_t tokens = 0;
  int64_t longest_row = 0;
  /// Words and pairs of words, up to as many as a table has rows.
  std::unordered_set<uint64_t> ngrams;
  /// Whether it has <unk>, as corpora do that come tokenized.
  bool is_prepared = false;

  int64_t add(std::string_view text) {
    // A corpus may be a single line. Its start, in whole characters, stands for the rest.
    size_t size = std::min<size_t>(text.size(), 1 << 16);
    while (size < text.size() && (text[size] & 0xC0) == 0x80) ++size;
    is_prepared |= text.substr(0, size).find(data::kUnknownToken) != std::string_view::npos;
    int64_t count = 0;
    uint64_t before = 0;
    data::split_words(text.substr(0, size), [&](std::string_view token) {
      const uint64_t word = hash(token);
      if (ngrams.size() < 1 << 20) ngrams.insert({word, count > 0 ? hash(token, before) : word});
      before = word;
      return ++count > 0;
    });
    return count * std::ssize(text) / std::max<int64_t>(size, 1);
  }
};

TokenStats count_tokens(const Columns& columns) {
  TokenStats stats;
  for (size_t row = 0; row < columns[0]->cells.size(); ++row) {
    int64_t tokens = 0;
    for (const Column* column : columns) {
      for (const std::string& value : column->cells[row]) tokens += stats.add(value);
    }
    stats.tokens += tokens;
    stats.longest_row = std::max(stats.longest_row, tokens);
  }
  return stats;
}

int64_t estimate_ids(const Column& column, double scale) {
  std::unordered_set<std::string> ids;
  int64_t count = 0;
  for (const data::Cell& cell : column.cells) {
    const bool is_split = !cell.empty() && !column.separator.empty();
    const data::Cell& items = is_split ? split_list(cell[0], column.separator[0]) : cell;
    ids.insert(items.begin(), items.end());
    count += std::ssize(items);
  }
  const bool has_shown_all = 20 * std::ssize(ids) < count;
  return extrapolate(ids.size(), has_shown_all ? 1 : scale);
}

std::vector<std::string> names_of(const Columns& columns) {
  std::vector<std::string> names;
  for (const Column* column : columns) names.push_back(column->name);
  return names;
}

/// Adds a feature that lists its `columns`. `kind` is its accessor, such as Feature::mutable_ids.
template <class Kind>
Kind& add(std::string name, Kind* (config::Feature::*kind)(),
          const std::vector<std::string>& columns, std::string_view what, Proposal& proposal) {
  config::Data& settings = *proposal.job.mutable_data();
  proposal.tell(fmt::format("data.feature[{}]", settings.feature_size()), "{}: {}.", what,
                quote_some(columns));
  config::Feature& feature = *settings.add_feature();
  feature.set_name(std::move(name));
  (feature.*kind)()->mutable_columns()->Add(columns.begin(), columns.end());
  return *(feature.*kind)();
}

Numbers& add_numbers(std::string name, const std::vector<std::string>& columns,
                     std::string_view what, Proposal& proposal) {
  Numbers& numbers =
      add(std::move(name), &config::Feature::mutable_numbers, columns, what, proposal);
  numbers.set_transform(Numbers::STANDARDIZE);
  return numbers;
}

void add_text(const Columns& columns, double scale, Proposal& proposal) {
  config::Text& text = add("text", &config::Feature::mutable_text, names_of(columns),
                           "Text, as hashed words and pairs of words", proposal);
  text.set_ngrams(2);
  const TokenStats stats = count_tokens(columns);
  text.set_buckets(buckets_for(2 * extrapolate(stats.ngrams.size(), scale), 1 << 12, 1 << 20));
  constexpr int32_t kMostTokens = 10'000;
  if (stats.longest_row <= kMostTokens) return;
  text.set_max_tokens(kMostTokens);
  proposal.tell("data.feature[0]", "Cuts a row's text to {} tokens, of up to about {}.",
                kMostTokens, stats.longest_row);
}

void add_categories(const Columns& columns, double scale, Proposal& proposal) {
  // The trainer gives each of up to 65,536 ids a row of its own, so columns with few values stay
  // apart from those with many. Half of that leaves room for a low estimate.
  const int64_t few = (1 << 15) / std::ssize(columns);
  std::map<std::pair<std::string, bool>, std::pair<Columns, int64_t>> groups;
  for (const Column* column : columns) {
    const int64_t count = estimate_ids(*column, scale);
    auto& [members, total] = groups[{column->separator, count > few}];
    members.push_back(column);
    total += count;
  }
  for (const auto& [kind, group] : groups) {
    const auto& [separator, has_many] = kind;
    const std::string name = separator.empty() ? "categories" : "lists";
    config::Ids& ids =
        add(has_many ? "many_" + name : name, &config::Feature::mutable_ids, names_of(group.first),
            separator.empty() ? "Categories" : "Lists", proposal);
    if (!separator.empty()) ids.set_separator(separator);
    // Two hashed ids that collide are confused in every row, so there is room to spare.
    ids.set_buckets(buckets_for(8 * group.second, 1 << 16, 1 << 22));
  }
}

/// A vector's feature must have the name of its column, and those come last, so the others give
/// way.
void make_names_unique(config::Data& settings) {
  std::set<std::string> taken;
  for (int i = settings.feature_size() - 1; i >= 0; --i) {
    std::string& name = *settings.mutable_feature(i)->mutable_name();
    while (!taken.insert(name).second) name += '_';
  }
}

}  // namespace

void add_features(const std::vector<Column>& columns, double scale, Proposal& proposal) {
  std::map<Role, Columns> by_role;
  std::map<std::string, Columns> by_reason;
  for (const Column& column : columns) {
    if (column.role == Role::kLeftOut) by_reason[column.reason].push_back(&column);
    if (column.role == Role::kIdOrNumber) by_role[Role::kCategory].push_back(&column);
    by_role[column.role == Role::kIdOrNumber ? Role::kNumber : column.role].push_back(&column);
  }
  std::vector<std::string> omissions;
  for (const auto& [reason, chosen] : by_reason) {
    omissions.push_back(fmt::format("{}: {}", quote_some(names_of(chosen)), reason));
    proposal.tell("data.feature[0]", "Left out {}.", omissions.back());
  }
  for (const auto& [role, chosen] : by_role) {
    const std::vector<std::string> names = names_of(chosen);
    if (role == Role::kText) add_text(chosen, scale, proposal);
    if (role == Role::kCategory) add_categories(chosen, scale, proposal);
    if (role == Role::kNumber) {
      add_numbers("numbers", names, "Numbers, scaled alike, with the mean in any gap", proposal);
    } else if (role == Role::kLongTail) {
      add_numbers("long_tails", names, "Numbers with long tails, as logarithms", proposal)
          .set_transform(Numbers::SIGNED_LOG1P);
    } else if (role == Role::kDate) {
      add_numbers("dates", names, "Dates or times", proposal).set_dates(true);
    }
  }
  for (const Column* column : by_role[Role::kVector]) {
    Numbers& numbers = add_numbers(column->name, {column->name}, "A vector", proposal);
    numbers.clear_columns();
    numbers.set_size(static_cast<int32_t>(column->list_size));
  }
  config::Data& settings = *proposal.job.mutable_data();
  make_names_unique(settings);
  if (!settings.feature().empty()) return;
  throw InputError("{} has no column to predict {} from{}", settings.train(),
                   quote(settings.label()),
                   omissions.empty() ? "" : "; left out are " + join(omissions, "; "));
}

void add_user_and_item(const std::vector<Column>& columns, double scale, Proposal& proposal) {
  Columns ids;
  for (const Column& column : columns) {
    if (column.role == Role::kCategory) {
      ids.push_back(&column);
    } else {
      proposal.tell(
          "data.feature[0]", "Left out {}: {}.", quote(column.name),
          column.role == Role::kDate ? "the towers take only who and what" : column.reason);
    }
  }
  if (!names_rater(ids[0]->name)) std::swap(ids[0], ids[1]);
  for (const auto& [name, what, column] :
       {std::tuple{"user", "Who rates", ids[0]}, {"item", "What is rated", ids[1]}}) {
    add(name, &config::Feature::mutable_ids, {column->name}, what, proposal)
        .set_buckets(buckets_for(8 * estimate_ids(*column, scale), 1 << 12, 1 << 21));
  }
}

void add_pairs(const Column& pairs, double scale, Proposal& proposal) {
  std::set<int64_t> indices;
  size_t count = 0;
  for (const data::Cell& cell : pairs.cells) {
    count += cell.size();
    for (const std::string& pair : cell) {
      indices.insert(parse_integer(pair.substr(0, pair.find(':'))).value_or(0));
    }
  }
  if (count == 0) throw InputError("{} has no index:value pair", proposal.job.data().train());
  // Measurements are few, or else fill a tenth of each row, as pixels do. Words do neither, and a
  // sample may lack their rarer indices, which only ids would take in.
  const bool is_dense = 10 * count >= indices.size() * pairs.cells.size();
  if (is_dense ? indices.size() <= 4096 : indices.size() <= 200 && scale == 1) {
    std::vector<std::string> names;
    for (const int64_t index : indices) names.push_back(std::to_string(index));
    add_numbers("numbers", names, "Numbers by their index, scaled alike", proposal);
    return;
  }
  config::Ids& ids = add("pairs", &config::Feature::mutable_ids, {pairs.name},
                         "Indices as ids, weighted by their values", proposal);
  ids.set_weighted(true);
  ids.set_buckets(buckets_for(4 * extrapolate(indices.size(), scale), 1 << 12, 1 << 20));
}

void add_char_ngrams(const std::vector<Column>& columns, double scale, Proposal& proposal) {
  constexpr double kMostTokens = 2'000'000;
  config::Data& settings = *proposal.job.mutable_data();
  if (settings.feature_size() > 1 || !settings.feature(0).has_text()) return;
  Columns texts;
  for (const Column& column : columns) {
    if (column.role == Role::kText) texts.push_back(&column);
  }
  if (static_cast<double>(count_tokens(texts).tokens) * scale > kMostTokens) return;
  config::Text& text = *settings.mutable_feature(0)->mutable_text();
  text.mutable_char_ngrams()->set_min(2);
  text.mutable_char_ngrams()->set_max(5);
  text.set_buckets(buckets_for(int64_t{4} * text.buckets(), 1 << 14, 1 << 18));
  proposal.tell("data.feature[0]",
                "Adds runs of 2 to 5 characters, so that a few rows teach all forms of a word.");
}

void add_words_to_tag(const Column& words, double scale, Proposal& proposal) {
  config::Text& text =
      add("text", &config::Feature::mutable_text, {words.name},
          "Words, each as itself and its runs of 2 to 4 characters, hashed", proposal);
  proposal.notes.back().evidence =
      fmt::format("The first row has {}.", quote_some(words.cells.front()));
  text.set_tokenizer(config::Text::WHITESPACE);  // Capitals mark names.
  text.mutable_char_ngrams()->set_min(2);
  text.mutable_char_ngrams()->set_max(4);
  text.set_buckets(
      buckets_for(2 * extrapolate(count_tokens({&words}).ngrams.size(), scale), 1 << 14, 1 << 20));
}

int64_t add_token_stream(const std::vector<Column>& columns, double scale, Proposal& proposal) {
  config::Data& settings = *proposal.job.mutable_data();
  const Column& column = *std::ranges::max_element(columns, {}, [](const Column& one) {
    return std::tuple(one.role == Role::kText, names_text(one.name), one.distinct);
  });
  if (column.filled == 0 || (columns.size() > 1 && column.role != Role::kText)) {
    throw InputError("no column of {} holds text for a language model", settings.train());
  }
  const TokenStats stats = count_tokens({&column});
  const int64_t tokens = std::llround(stats.tokens * scale);
  settings.add_feature()->set_name("text");
  config::Text& text = *settings.mutable_feature(0)->mutable_text();
  if (column.name != "text") text.add_columns(column.name);
  proposal.tell("data.next_token", "A language model of {}, which has about {}.",
                quote(column.name), counted(tokens, "token"));
  settings.mutable_next_token()->set_window(20);
  // Few and long rows could not reach a high count.
  const int64_t rows = std::llround(column.cells.size() * scale);
  if (stats.is_prepared) {
    text.set_tokenizer(config::Text::WHITESPACE);
    proposal.explain("data.feature[0]", "The text has <unk>, so it is taken to be tokenized.");
  } else if (const int64_t count = 2 + std::min(tokens / 500'000, rows / 1'000); count > 2) {
    text.set_min_count(static_cast<int32_t>(count));
    proposal.explain("data.feature[0]", "Rarer words are left out, since each slows every step.");
  }
  return tokens;
}

}  // namespace lockstep::init
