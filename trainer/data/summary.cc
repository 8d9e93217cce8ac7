#include "trainer/data/summary.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/text.h"
#include "trainer/data/labels.h"
#include "trainer/data/row_sample.h"

namespace lockstep::data {
namespace {

constexpr size_t kMostLabels = 1'000'000;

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
  /// For each example.
  std::vector<uint64_t> hashes;
};

bool has_vocabulary(const config::Feature& feature) {
  return feature.has_text() && !feature.text().has_buckets();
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

/// What the rows so far have shown.
class Survey {
 public:
  Survey(const config::LoadedJob& config, std::vector<std::string>& warnings)
      : config_(config),
        origins_(config.origins),
        settings_(config.job.data()),
        schema_(config.job, Labels::kRequired),
        warnings_(warnings) {
    for (const config::Feature& feature : settings_.feature()) {
      features_.push_back({.is_filled = std::vector<bool>(columns_of(feature).size()),
                           .moments = std::vector<Moments>(number_count(feature))});
    }
  }

  /// Changes nothing, so blocks can be surveyed side by side.
  BlockSurvey survey(const Block& block) const {
    BlockSurvey found{.counts = std::vector<TokenCounts>(settings_.feature_size())};
    for (const Example& example : block.examples) {
      found.hashes.push_back(schema_.fingerprint(example, 0));
      for (int i = 0; i < settings_.feature_size() && !example.is_for_validation; ++i) {
        if (!has_vocabulary(settings_.feature(i))) continue;
        schema_.for_each_token(example, i,
                               [&counts = found.counts[i], &example](std::string_view token) {
                                 TokenCount& count = counts[std::string(token)];
                                 ++count.occurrences;
                                 if (std::exchange(count.last_row, &example) != &example)
                                   ++count.rows;
                               });
      }
    }
    return found;
  }

  void add(const Block& block, const BlockSurvey& found) {
    for (size_t i = 0; i < found.counts.size(); ++i) {
      for (const auto& [token, count] : found.counts[i]) {
        TokenCount& total = features_[i].counts[token];
        total.occurrences += count.occurrences;
        total.rows += count.rows;
      }
    }
    for (size_t row = 0; const Example& example : block.examples) {
      (example.is_for_validation ? valid_rows_ : train_rows_).add(found.hashes[row++]);
      if (example.is_for_validation) {
        if (is(config::Task::kBinary) && valid_labels_.size() < 2) {
          valid_labels_.emplace(schema_.label(example));
        }
        summary_.set_valid_fingerprint(schema_.fingerprint(example, summary_.valid_fingerprint()));
        continue;
      }
      summary_.set_fingerprint(schema_.fingerprint(example, summary_.fingerprint()));
      summary_.set_examples(summary_.examples() + 1);
      add_label(block, example);
      if (is(config::Task::kRegression)) add_target(example.target);
      for (int i = 0; i < settings_.feature_size(); ++i) add_feature(example, i);
    }
  }

  Summary finish() {
    if (summary_.examples() == 0) throw error_at(settings_.train(), 1, kNoRows);
    if (summary_.valid_fingerprint() == 0) {
      if (settings_.has_valid()) throw error_at(settings_.valid(), 1, kNoRows);
      if (settings_.has_valid_fraction()) {
        throw origins_.error("data.valid_fraction",
                             fmt::format("holds out none of the {} rows", summary_.examples()));
      }
    }
    finish_labels();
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
    /// For each number.
    std::vector<Moments> moments;
  };

  bool is(config::Task task) const { return schema_.task() == task; }

  void add_label(const Block& block, const Example& example) {
    const std::string_view label = schema_.label(example);
    if (!schema_.has_label() || is(config::Task::kRegression) || labels_.contains(label)) return;
    if (is(config::Task::kBinary) && labels_.size() == 2) {
      throw block.error(
          example, fmt::format("{} is a third label, after {} and {}; BINARY_CROSS_ENTROPY "
                               "takes two, and CROSS_ENTROPY any number",
                               quote(label), quote(*labels_.begin()), quote(*labels_.rbegin())));
    }
    if (labels_.size() == kMostLabels) {
      throw block.error(example, fmt::format("more than {} labels", kMostLabels));
    }
    labels_.emplace(label);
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
    const std::vector<std::string> labels =
        arrange_labels(config_, {labels_.begin(), labels_.end()}, summary_.examples(), warnings_);
    if (valid_labels_.size() == 1) {
      warnings_.push_back(fmt::format("every validation row has the label {}, so there is no AUC",
                                      quote(*valid_labels_.begin())));
    }
    summary_.mutable_label()->Add(labels.begin(), labels.end());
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
      feature.counts.erase(std::string(kUnknownToken));
    }
    Summary::Vocabulary& vocabulary = *summary_.add_vocabulary() =
        make_vocabulary(feature.counts, settings.text().min_count());
    // Every row has an end, so a language model that knows nothing else knows nothing.
    if (is(config::Task::kNextToken) && vocabulary.token_size() == 1) vocabulary.clear_token();
    Summary::Statistics& statistics = *summary_.add_statistics();
    if (settings.numbers().transform() != config::Numbers::STANDARDIZE) return;
    for (const Moments& moments : feature.moments) moments.add_to(statistics);
  }

  const config::LoadedJob& config_;
  const config::Origins& origins_;
  const config::Data& settings_;
  Schema schema_;
  std::vector<std::string>& warnings_;
  Summary summary_;
  std::set<std::string, std::less<>> labels_;
  /// For a binary loss, up to two.
  std::set<std::string> valid_labels_;
  std::vector<FeatureSurvey> features_;
  /// For regression.
  Moments targets_;
  RowSampler train_rows_;
  RowSampler valid_rows_;
};

}  // namespace

Summary summarize(const config::LoadedJob& config, const ScanOptions& options,
                  std::vector<std::string>& warnings) {
  Survey survey(config, warnings);
  const std::vector<std::string> from_readers = scan(config.job, options, [&](const Block& block) {
    return [&, found = survey.survey(block)] { survey.add(block, found); };
  });
  warnings.insert(warnings.end(), from_readers.begin(), from_readers.end());
  return survey.finish();
}

void check_vocabularies(const config::LoadedJob& config, const Summary& summary) {
  for (int i = 0; i < config.job.data().feature_size(); ++i) {
    const config::Feature& feature = config.job.data().feature(i);
    if (!has_vocabulary(feature) || !summary.vocabulary(i).token().empty()) continue;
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
  if (task == config::Task::kClasses && summary.label().empty()) return false;
  for (int i = 0; i < features; ++i) {
    const config::Feature& feature = job.data().feature(i);
    if (feature.numbers().transform() != config::Numbers::STANDARDIZE) continue;
    if (i >= summary.statistics_size() ||
        summary.statistics(i).mean_size() != number_count(feature) ||
        summary.statistics(i).deviation_size() != number_count(feature)) {
      return false;
    }
  }
  return true;
}

int64_t id_count(const config::Data& settings, const Summary& summary, int feature) {
  const config::Feature& kind = settings.feature(feature);
  if (has_vocabulary(kind)) return summary.vocabulary(feature).token_size() + 1;
  return kind.has_text() ? kind.text().buckets() : kind.ids().buckets();
}

}  // namespace lockstep::data
