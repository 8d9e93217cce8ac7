#include "trainer/init/features.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <set>

#include "base/text.h"
#include "base/wording.h"
#include "trainer/data/schema.h"
#include "trainer/init/config_text.h"
#include "trainer/init/sample.h"

namespace lockstep::init {
namespace {

using Indices = std::vector<size_t>;

/// A power of two with room for `ids`. A table with its optimizer's state stays below 1 GB.
int32_t buckets_for(int64_t ids, int64_t most) {
  return static_cast<int32_t>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(ids, 4096, most)));
}

class FeatureMaker {
 public:
  FeatureMaker(const Sample& sample, const std::vector<Column>& columns, size_t label,
               Proposal& proposal)
      : sample_(sample), columns_(columns), label_(label), proposal_(proposal) {
    // A vector's feature must have the name of its column, so the others give way.
    for (const size_t i : select(Role::Kind::kVector)) taken_names_.insert(columns_[i].name());
  }

  void add_text() {
    const Indices chosen = select(Role::Kind::kText);
    if (chosen.empty()) return;
    config::Text& text =
        *add("text", "Text", chosen, "as hashed words and pairs of words").mutable_text();
    list_names(chosen, *text.mutable_columns());
    text.set_ngrams(2);
    const TokenCensus census = count_tokens(sample_, chosen);
    text.set_buckets(buckets_for(2 * census.ngrams, 1 << 20));
    constexpr int32_t kMostTokens = 10'000;
    if (census.longest > kMostTokens) text.set_max_tokens(kMostTokens);
  }

  void add_categories() {
    std::map<std::string, Indices> by_separator;
    for (const size_t i : select(Role::Kind::kCategory)) {
      by_separator[columns_[i].role.separator].push_back(i);
    }
    for (const auto& [separator, chosen] : by_separator) {
      config::Ids& ids =
          *(separator.empty() ? add("categories", "Categories", chosen, "as hashed ids")
                              : add("lists", "Lists", chosen, "as hashed ids"))
               .mutable_ids();
      list_names(chosen, *ids.mutable_columns());
      if (!separator.empty()) ids.set_separator(separator);
      int64_t count = 0;
      for (const size_t i : chosen) count += estimate_ids(columns_[i].profile);
      // Two categories that collide are confused in every row, so there is room to spare.
      ids.set_buckets(buckets_for(std::max<int64_t>(8 * count, 1 << 16), 1 << 22));
    }
  }

  void add_numbers() {
    if (const Indices chosen = select(Role::Kind::kNumber); !chosen.empty()) {
      config::Numbers& numbers =
          *add("numbers", "Numbers", chosen, "scaled alike, with the mean in any gap")
               .mutable_numbers();
      list_names(chosen, *numbers.mutable_columns());
      numbers.set_transform(config::Numbers::STANDARDIZE);
    }
    if (const Indices chosen = select(Role::Kind::kLongTail); !chosen.empty()) {
      config::Numbers& numbers =
          *add("long_tails", "Numbers with long tails", chosen, "as logarithms").mutable_numbers();
      list_names(chosen, *numbers.mutable_columns());
      numbers.set_transform(config::Numbers::SIGNED_LOG1P);
    }
    for (const size_t i : select(Role::Kind::kVector)) {
      const size_t size = columns_[i].profile.longest_list;
      taken_names_.erase(columns_[i].name());
      config::Numbers& numbers = *add(columns_[i].name(), "A vector", {i},
                                      "of " + counted(static_cast<int64_t>(size), "number"))
                                      .mutable_numbers();
      numbers.set_size(static_cast<int32_t>(size));
      numbers.set_transform(config::Numbers::STANDARDIZE);
    }
  }

  /// One for each reason, such as `"a", "b": empty`.
  std::vector<std::string> omissions() const {
    std::map<std::string, Indices> by_reason;
    for (const size_t i : select(Role::Kind::kLeftOut))
      by_reason[columns_[i].role.reason].push_back(i);
    std::vector<std::string> described;
    for (const auto& [reason, chosen] : by_reason) {
      described.push_back(fmt::format("{}: {}", quote_some(names_of(chosen)), reason));
    }
    return described;
  }

 private:
  Indices select(Role::Kind kind) const {
    Indices chosen;
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (i != label_ && columns_[i].is(kind)) chosen.push_back(i);
    }
    return chosen;
  }

  std::vector<std::string> names_of(const Indices& chosen) const {
    std::vector<std::string> names;
    for (const size_t i : chosen) names.push_back(columns_[i].name());
    return names;
  }

  void list_names(const Indices& chosen,
                  google::protobuf::RepeatedPtrField<std::string>& list) const {
    for (const size_t i : chosen) *list.Add() = columns_[i].name();
  }

  int64_t estimate_ids(const Profile& column) const {
    const bool has_shown_all = 20 * column.distinct < column.filled;
    const auto items = static_cast<int64_t>(std::clamp<size_t>(column.longest_list / 4, 1, 16));
    return items * extrapolate_distinct(column.distinct, has_shown_all ? 1 : sample_.scale);
  }

  config::Feature& add(std::string name, std::string_view kind, const Indices& chosen,
                       std::string_view treatment) {
    config::Data& settings = *proposal_.job.mutable_data();
    proposal_.tell(fmt::format("data.feature[{}]", settings.feature_size()),
                   fmt::format("{}: {}, {}.", kind, quote_some(names_of(chosen)), treatment));
    while (!taken_names_.insert(name).second) name += '_';
    config::Feature& feature = *settings.add_feature();
    feature.set_name(name);
    return feature;
  }

  const Sample& sample_;
  const std::vector<Column>& columns_;
  size_t label_;
  Proposal& proposal_;
  std::set<std::string> taken_names_;
};

}  // namespace

void add_features(const Sample& sample, const std::vector<Column>& columns, size_t label,
                  Proposal& proposal) {
  FeatureMaker maker(sample, columns, label, proposal);
  const std::vector<std::string> omissions = maker.omissions();
  for (const std::string& omission : omissions) {
    proposal.tell("data.feature[0]", "Left out " + omission + ".");
  }
  for (size_t i = 0; i < columns.size(); ++i) {
    const std::string& warning = columns[i].role.warning;
    if (i == label || warning.empty()) continue;
    proposal.warn("data.feature[0]", warning,
                  fmt::format("It has {}.", quote(columns[i].profile.example)));
  }
  maker.add_text();
  maker.add_categories();
  maker.add_numbers();
  if (proposal.job.data().feature().empty()) {
    throw InputError("{} has no column to predict {} from{}", proposal.job.data().train(),
                     quote(columns[label].name()),
                     omissions.empty() ? "" : "; left out are " + join(omissions, "; "));
  }
}

int64_t add_token_stream(const Sample& sample, size_t column, Proposal& proposal) {
  config::Data& settings = *proposal.job.mutable_data();
  const TokenCensus census = count_tokens(sample, {&column, 1});
  config::Feature& feature = *settings.add_feature();
  feature.set_name("text");
  config::Text& text = *feature.mutable_text();
  const std::string& name = sample.columns[column].name;
  if (name != feature.name()) text.add_columns(name);
  proposal.tell("data.next_token", fmt::format("A language model of {}, which has about {}.",
                                               quote(name), counted(census.tokens, "token")));
  settings.mutable_next_token()->set_window(20);
  if (census.is_prepared) {
    text.set_tokenizer(config::Text::WHITESPACE);
    proposal.explain("data.feature[0]",
                     fmt::format("The text has {}, so it is taken to be tokenized already.",
                                 data::kUnknownToken));
    return census.tokens;
  }
  // Few and long rows could not reach a high count.
  const int64_t rows = std::llround(static_cast<double>(sample.rows()) * sample.scale);
  if (const int64_t count = 2 + std::min(census.tokens / 500'000, rows / 1'000); count > 2) {
    text.set_min_count(static_cast<int32_t>(count));
    proposal.explain("data.feature[0]",
                     "Rarer words are left out, since each word slows every step.");
  }
  return census.tokens;
}

}  // namespace lockstep::init
