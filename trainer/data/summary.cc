#include "trainer/data/summary.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <numeric>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/text.h"
#include "config/tables.h"
#include "config/tokens.h"
#include "trainer/data/key_table.h"
#include "trainer/data/labels.h"
#include "trainer/data/record.h"
#include "trainer/data/row_sample.h"

namespace lockstep::data {
namespace {

struct TokenCount {
  int64_t occurrences = 0;
  int64_t rows = 0;
  /// The last of those rows, while a block is being counted.
  const Example* last_row = nullptr;
};
using TokenCounts = std::unordered_map<std::string, TokenCount>;

/// What can be learned from one block without knowing the others.
struct BlockSurvey {
  /// For each feature.
  std::vector<TokenCounts> counts;
  std::vector<IdStats> ids;
  /// For each example: its `hash_cells`, one after another, and their chain.
  std::vector<uint64_t> cells;
  std::vector<uint64_t> hashes;
  /// For each example, if copies are looked for in `data.valid`.
  std::vector<std::optional<uint64_t>> keys;
  /// For a language model of subwords: how many the training rows have.
  int64_t subwords = 0;
};

/// Whether the feature's ids come with a tokenizer or with the data.
bool has_given_ids(const config::Data& settings, int feature) {
  const config::TokenKind kind = config::token_kind(settings, feature);
  return kind == config::TokenKind::kSubwords || kind == config::TokenKind::kBareIds;
}

/// Whether they are learned from the training rows.
bool has_vocabulary(const config::Data& settings, int feature) {
  const config::Feature& kind = settings.feature(feature);
  return kind.ids().vocabulary() ||
         (kind.has_text() && !kind.text().has_buckets() && !has_given_ids(settings, feature));
}

/// A single character gives nothing away, so by default none is left out.
int64_t min_count_of(const config::Feature& feature) {
  if (feature.has_ids()) return feature.ids().min_count();
  const config::Text& text = feature.text();
  const bool has_single_characters =
      text.tokenizer() == config::Text::CHARACTERS && text.ngrams() == 1;
  return has_single_characters && !text.has_min_count() ? 1 : text.min_count();
}

/// The most frequent tokens come first, which keeps a table's hot rows together.
Summary::Vocabulary make_vocabulary(const TokenCounts& counts, int64_t min_count) {
  std::vector<std::pair<int64_t, std::string_view>> ranked;
  for (const auto& [token, count] : counts) {
    if (count.rows >= min_count) ranked.emplace_back(-count.occurrences, token);
  }
  std::ranges::sort(ranked);
  Summary::Vocabulary vocabulary;
  for (const auto& [rank, token] : ranked) vocabulary.add_token(std::string(token));
  return vocabulary;
}

/// By Welford's method, which loses nothing to a large mean.
struct Moments {
  double count = 0;
  double mean = 0;
  double squares = 0;

  void add(double value) {
    const double distance = value - mean;
    mean += distance / ++count;
    squares += distance * (value - mean);
  }

  void add_to(Summary::Statistics& statistics) const {
    // The mean of one number is that row's cell, so only its order of magnitude is kept.
    const bool is_one_cell = count == 1 && mean != 0;
    const double deviation = squares > 0 ? std::sqrt(squares / count) : 1;
    statistics.add_mean(is_one_cell ? 0 : mean);
    statistics.add_deviation(is_one_cell ? std::ldexp(1.0, std::ilogb(mean)) : deviation);
  }
};

uint64_t chain(uint64_t seed, std::span<const uint64_t> hashes) {
  return std::accumulate(hashes.begin(), hashes.end(), seed, inline_hash_combine);
}

/// What the rows so far have shown.
class Survey {
 public:
  Survey(const config::LoadedJob& config, const Schema& schema, const Copies& copies,
         std::vector<std::string>& warnings)
      : config_(config),
        origins_(config.origins),
        settings_(config.job.data()),
        schema_(schema),
        warnings_(warnings),
        groups_copies_(copies.are_grouped()),
        labels_(config),
        variety_(schema_),
        id_spaces_(config::id_spaces(config.job)),
        has_many_ids_(settings_.feature_size()) {
    *summary_.mutable_copies() = copies;
    for (const config::Feature& feature : settings_.feature()) {
      features_.push_back({.is_filled = std::vector<bool>(columns_of(feature).size()),
                           .moments = std::vector<Moments>(number_count(feature))});
    }
  }

  /// Changes nothing, so blocks can be surveyed side by side.
  BlockSurvey survey(const Block& block) const {
    BlockSurvey found{.counts = std::vector<TokenCounts>(settings_.feature_size()),
                      .ids = std::vector<IdStats>(settings_.feature_size())};
    const bool counts_subwords = is(config::Task::kNextToken) && schema_.subwords(0) != nullptr;
    std::vector<int32_t> subwords;
    for (int32_t row = 0; const Example& example : block.examples) {
      schema_.hash_cells(example, found.cells);
      found.hashes.push_back(chain(0, std::span(found.cells).last(schema_.columns().size())));
      if (looks_for_overlap()) found.keys.push_back(key_of(schema_, example));
      if (counts_subwords && !example.is_for_validation)
        encode_subword_stream(schema_, example, subwords);
      for (int i = 0; i < settings_.feature_size() && !example.is_for_validation; ++i) {
        const int space = id_spaces_[i];
        if (has_vocabulary(settings_, i)) {
          count_tokens(example, i, found.counts[space]);
        } else if (settings_.feature(i).has_ids() && !has_many_ids_[space]) {
          schema_.for_each_id(example, i,
                              [&](const Id& id) { found.ids[space].add(id.hash, row); });
        }
      }
      ++row;
    }
    found.subwords = std::ssize(subwords);
    return found;
  }

  void add(const Block& block, const BlockSurvey& found) {
    summary_.set_tokens(summary_.tokens() + found.subwords);
    for (size_t i = 0; i < found.counts.size(); ++i) {
      for (const auto& [token, count] : found.counts[i]) {
        TokenCount& total = features_[i].counts[token];
        total.occurrences += count.occurrences;
        total.rows += count.rows;
      }
      features_[i].ids.merge(found.ids[i]);
      has_many_ids_[i] = !features_[i].ids.has_few();
    }
    const size_t width = schema_.columns().size();
    for (size_t row = 0; row < block.examples.size(); ++row) {
      const Example& example = block.examples[row];
      const auto cells = std::span(found.cells).subspan(row * width, width);
      if (groups_copies_) variety_.add(cells);
      if (example.is_for_validation) {
        if (looks_for_overlap()) overlap_.add_validation_row(found.keys[row]);
        valid_rows_.add(found.hashes[row]);
        if (is(config::Task::kBinary) && valid_labels_.size() < 2) {
          valid_labels_.emplace(label_key(schema_.label(example)));
        }
        summary_.set_valid_fingerprint(chain(summary_.valid_fingerprint(), cells));
        continue;
      }
      if (looks_for_overlap()) overlap_.add_training_row(found.keys[row]);
      train_rows_.add(found.hashes[row]);
      summary_.set_fingerprint(chain(summary_.fingerprint(), cells));
      summary_.set_examples(summary_.examples() + 1);
      add_weight(example.weight);
      add_label(block, example);
      if (is(config::Task::kRegression)) add_target(example.target);
      for (int i = 0; i < settings_.feature_size(); ++i) add_feature(example, i);
    }
  }

  /// Whether copies are no sign of duplicated data, and the user has not said otherwise.
  bool has_natural_copies() const {
    return !settings_.has_group_copies() && variety_.forces_copies() &&
           summary_.fingerprint() != summary_.valid_fingerprint();
  }

  Summary finish() {
    if (summary_.examples() == 0) throw error_at(settings_.train(), 1, kNoRows);
    if (summary_.valid_fingerprint() == 0) {
      if (settings_.has_valid()) throw error_at(settings_.valid(), 1, kNoRows);
      if (settings_.has_valid_fraction()) {
        throw origins_.error(
            "data.valid_fraction",
            fmt::format("holds out none of the {} rows{}", summary_.examples(),
                        static_cast<double>(summary_.examples()) * settings_.valid_fraction() > 2 &&
                                groups_copies_
                            ? "; if that is because copies of a row stay on one side, and such "
                              "rows recur by nature, set data.group_copies to false"
                            : ""));
      }
    }
    if (!has_natural_copies()) overlap_.leave_out(config_, *summary_.mutable_copies(), warnings_);
    finish_labels();
    if (targets_.squares > 0) {
      summary_.mutable_label_scale()->set_shift(targets_.mean);
      summary_.mutable_label_scale()->set_scale(std::sqrt(summary_.label_statistics().variance()));
    }
    for (int i = 0; i < settings_.feature_size(); ++i) finish_feature(i);
    const std::vector<uint64_t>& train = train_rows_.sample();
    const std::vector<uint64_t>& valid = valid_rows_.sample();
    summary_.mutable_train_sample()->Add(train.begin(), train.end());
    summary_.mutable_valid_sample()->Add(valid.begin(), valid.end());
    return summary_;
  }

 private:
  static constexpr std::string_view kNoRows = "there is no usable row of data";

  struct FeatureSurvey {
    /// For each column.
    std::vector<bool> is_filled;
    TokenCounts counts;
    IdStats ids;
    /// For each number.
    std::vector<Moments> moments;
  };

  bool is(config::Task task) const { return schema_.task() == task; }

  bool looks_for_overlap() const { return settings_.has_valid() && groups_copies_; }

  void count_tokens(const Example& example, int feature, TokenCounts& counts) const {
    const auto add = [&counts, &example](std::string_view token) {
      TokenCount& count = counts[std::string(token)];
      ++count.occurrences;
      if (std::exchange(count.last_row, &example) != &example) ++count.rows;
    };
    if (settings_.feature(feature).has_ids()) {
      schema_.for_each_id(example, feature,
                          [&](const Id& id) { add(schema_.token_of(id, feature)); });
    } else {
      schema_.for_each_token(example, feature, add);
    }
  }

  void add_label(const Block& block, const Example& example) {
    if (!schema_.has_label() || is(config::Task::kRegression)) return;
    try {
      const std::span<const std::string> labels = schema_.labels(example);
      if (is(config::Task::kMultiLabel)) {
        for (const std::string& label : std::set(labels.begin(), labels.end()))
          labels_.add(label, example.weight);
      } else {
        for (const std::string& label : labels) labels_.add(trim(label), example.weight);
      }
    } catch (const InputError& error) {
      throw block.error(example, error.what());
    }
  }

  void add_weight(double weight) {
    total_weight_ += weight;
    if (!settings_.has_weight()) return;
    summary_.set_fingerprint(
        inline_hash_combine(summary_.fingerprint(), std::bit_cast<uint64_t>(weight)));
  }

  /// The row must have been counted.
  void add_target(double target) {
    Summary::LabelStatistics& seen = *summary_.mutable_label_statistics();
    targets_.add(target);
    seen.set_variance(targets_.squares / targets_.count);
    seen.set_lowest(targets_.count == 1 ? target : std::min(seen.lowest(), target));
    seen.set_highest(targets_.count == 1 ? target : std::max(seen.highest(), target));
  }

  void add_feature(const Example& example, int index) {
    FeatureSurvey& feature = features_[index];
    for (size_t column = 0; const Cell& cell : schema_.cells(example, index)) {
      if (!feature.is_filled[column]) {
        feature.is_filled[column] =
            std::ranges::any_of(cell, [](const auto& value) { return !trim(value).empty(); });
      }
      ++column;
    }
    for (size_t i = 0; const double number : schema_.numbers(example, index)) {
      if (!std::isnan(number)) feature.moments[i].add(number);
      ++i;
    }
  }

  void finish_labels() {
    const std::vector<std::string> labels = labels_.arrange(warnings_);
    if (valid_labels_.size() == 1) {
      warnings_.push_back(fmt::format("every validation row has the label {}, so there is no AUC",
                                      quote(*valid_labels_.begin())));
    }
    summary_.mutable_label()->Add(labels.begin(), labels.end());
    if (labels.empty() && is(config::Task::kMultiLabel)) {
      throw origins_.error("data.label", "is empty in every row of " + settings_.train());
    }
    if (total_weight_ == 0) throw origins_.error("data.weight", "is 0 in every training row");
    if (settings_.has_weight()) {
      summary_.set_mean_weight(total_weight_ / static_cast<double>(summary_.examples()));
    }
    if (settings_.class_weights() != config::Data::BALANCED) return;
    for (const double factor : labels_.balance(labels, total_weight_))
      summary_.add_label_weight(factor);
  }

  void finish_feature(int index) {
    const config::Feature& settings = settings_.feature(index);
    FeatureSurvey& feature = features_[index];
    const std::string path = fmt::format("data.feature[{}]", index);
    std::vector<std::string> empty_columns;
    for (size_t column = 0; const std::string& name : columns_of(settings)) {
      if (!feature.is_filled[column++]) empty_columns.push_back(quote(name));
    }
    const bool has_no_number =
        settings.has_numbers() &&
        std::ranges::none_of(feature.moments, [](const Moments& seen) { return seen.count > 0; });
    if (empty_columns.size() == feature.is_filled.size() || has_no_number) {
      throw origins_.error(path, "is empty in every row of " + settings_.train());
    }
    if (!empty_columns.empty()) {
      warnings_.push_back(
          fmt::format("the feature {} has {} columns with no value in any training row, such as {}",
                      quote(settings.name()), empty_columns.size(), empty_columns.front()));
    }

    if (is(config::Task::kNextToken)) {
      for (const auto& [token, count] : feature.counts)
        summary_.set_tokens(summary_.tokens() + count.occurrences);
      // Nothing tells the words apart that a prepared corpus has replaced, so each counts.
      summary_.set_unknown_words(feature.counts[std::string(kUnknownToken)].occurrences);
      feature.counts.erase(std::string(kUnknownToken));
    }
    Summary::Vocabulary& vocabulary = *summary_.add_vocabulary() =
        make_vocabulary(feature.counts, min_count_of(settings));
    feature.ids.move_collisions(settings.ids().buckets(), vocabulary);
    if (id_spaces_[index] != index) vocabulary = summary_.vocabulary(id_spaces_[index]);
    if (is(config::Task::kNextToken)) {
      summary_.set_unknown_words(summary_.unknown_words() + std::ssize(feature.counts) -
                                 vocabulary.token_size());
    }
    // Every row has an end, so a language model that knows nothing else knows nothing.
    const bool has_ends = is(config::Task::kNextToken) && !config::has_verbatim_stream(settings_);
    if (has_ends && vocabulary.token_size() == 1) vocabulary.clear_token();
    Summary::Statistics& statistics = *summary_.add_statistics();
    if (settings.numbers().transform() != config::Numbers::STANDARDIZE) return;
    for (const Moments& moments : feature.moments) moments.add_to(statistics);
  }

  const config::LoadedJob& config_;
  const config::Origins& origins_;
  const config::Data& settings_;
  const Schema& schema_;
  std::vector<std::string>& warnings_;
  bool groups_copies_;
  Summary summary_;
  LabelCounts labels_;
  Variety variety_;
  Overlap overlap_;
  /// The ids of features that share a table are counted with the first of them.
  std::vector<int> id_spaces_;
  /// For each feature. It only saves the threads work.
  std::vector<std::atomic<bool>> has_many_ids_;
  /// For a binary loss, up to two.
  std::set<std::string> valid_labels_;
  std::vector<FeatureSurvey> features_;
  double total_weight_ = 0;
  /// For regression.
  Moments targets_;
  RowSampler train_rows_;
  RowSampler valid_rows_;
};

}  // namespace

Summary summarize(const config::LoadedJob& config, const ScanOptions& options,
                  std::vector<std::string>& warnings, Vocabularies tokenizers) {
  const config::Data& settings = config.job.data();
  if (tokenizers.empty()) tokenizers = read_tokenizer_files(config);
  const Schema schema(config.job, Labels::kRequired, tokenizers);
  Copies copies;
  copies.set_are_grouped(may_group_copies(config.job));
  for (bool may_split_again = settings.has_valid_fraction();; may_split_again = false) {
    if (options.picks != nullptr) options.picks->clear();
    Survey survey(config, schema, copies, warnings);
    const ScanResult result = scan(schema, copies, options, [&](const Block& block) {
      return [&, found = survey.survey(block)] { survey.add(block, found); };
    });
    if (may_split_again && survey.has_natural_copies()) {
      copies.set_are_grouped(false);
    } else if (may_split_again && !result.dominant_keys.empty()) {
      copies.mutable_in_both()->Add(result.dominant_keys.begin(), result.dominant_keys.end());
    } else {
      warnings.insert(warnings.end(), result.warnings.begin(), result.warnings.end());
      Summary summary = survey.finish();
      for (int i = 0; i < settings.feature_size(); ++i) {
        if (schema.subwords(i) == nullptr) continue;
        *summary.mutable_vocabulary(i) = tokenizers[i];
        summary.mutable_vocabulary(i)->set_id_count(schema.subwords(i)->id_count());
      }
      return summary;
    }
  }
}

void check_vocabularies(const config::LoadedJob& config, const Summary& summary) {
  for (int i = 0; i < config.job.data().feature_size(); ++i) {
    const config::Feature& feature = config.job.data().feature(i);
    if (!has_vocabulary(config.job.data(), i) || !summary.vocabulary(i).token().empty()) continue;
    if (feature.has_ids()) {
      throw config.origins.error(
          fmt::format("data.feature[{}].ids.min_count", i),
          fmt::format(
              "no value occurs in {} or more of the training rows, so the vocabulary is empty",
              feature.ids().min_count()));
    }
    throw config.origins.error(
        fmt::format("data.feature[{}].text.min_count", i),
        fmt::format("no token occurs in {} or more of the training rows, so the vocabulary is "
                    "empty. With `min_count: 1` the model holds every word of the data as plain "
                    "text; {}",
                    feature.text().min_count(),
                    config.job.data().has_next_token()
                        ? "or put each sentence or paragraph on a line of its own"
                        : "with `buckets` it holds none"));
  }
}

bool is_summary_for(const config::Job& job, const Summary& summary) {
  const config::Task task = config::task_of(job);
  const int features = job.data().feature_size();
  if (features == 0 || summary.vocabulary_size() != features) return false;
  if (task == config::Task::kBinary && summary.label_size() != 2) return false;
  if (task != config::Task::kRegression && task != config::Task::kNextToken &&
      summary.label().empty()) {
    return false;
  }
  if (!summary.label_weight().empty() && summary.label_weight_size() != summary.label_size())
    return false;
  for (int i = 0; i < features; ++i) {
    const config::Feature& feature = job.data().feature(i);
    const Summary::Vocabulary& moved = summary.vocabulary(i);
    if (has_given_ids(job.data(), i) != (moved.id_count() > 0) ||
        feature.text().has_tokenizer_file() == moved.tokenizer_json().empty()) {
      return false;
    }
    if (moved.moved_hash_size() != moved.moved_to_size() ||
        std::ranges::any_of(moved.moved_to(), [&](int32_t row) {
          return row < 0 || row >= feature.ids().buckets();
        })) {
      return false;
    }
    if (feature.numbers().transform() != config::Numbers::STANDARDIZE) continue;
    if (i >= summary.statistics_size() ||
        summary.statistics(i).mean_size() != number_count(feature) ||
        summary.statistics(i).deviation_size() != number_count(feature)) {
      return false;
    }
  }
  return true;
}

int64_t id_count(const Vocabulary& vocabulary) {
  return vocabulary.id_count() > 0 ? vocabulary.id_count() : vocabulary.token_size() + 1;
}

int64_t id_count(const config::Data& settings, const Summary& summary, int feature) {
  const config::Feature& kind = settings.feature(feature);
  if (kind.ids().vocabulary() || (kind.has_text() && !kind.text().has_buckets()))
    return id_count(summary.vocabulary(feature));
  return kind.has_text() ? kind.text().buckets() : kind.ids().buckets();
}

}  // namespace lockstep::data
