#include "trainer/data/corpus.h"

#include <algorithm>
#include <array>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "config/reflection.h"
#include "config/tables.h"
#include "trainer/data/formats/byte_reader.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/formats/sniff.h"
#include "trainer/data/labels.h"
#include "trainer/data/record.h"
#include "trainer/data/scan.h"
#include "trainer/data/stream_copies.h"

namespace lockstep::data {
namespace {

/// Part of every key. Raise it with any change to what an entry holds for given files and settings:
/// to its layout, or to how rows are read, tokenized, summarized or encoded.
constexpr uint64_t kCacheFormat = 3;

std::string records_file(bool is_for_validation) {
  return is_for_validation ? "valid.records" : "train.records";
}

std::string index_file(bool is_for_validation) {
  return is_for_validation ? "valid.index" : "train.index";
}

DataFiles files_of(const config::LoadedJob& config, const std::string& field,
                   const std::string& path) {
  try {
    return DataFiles(path);
  } catch (const InputError& error) {
    throw config.origins.error(field, error.what());
  }
}

uint64_t hash_settings(const config::Job& job, const Vocabularies& tokenizers, uint64_t seed) {
  config::Job relevant;
  config::Data& data = *relevant.mutable_data() = job.data();
  data.clear_train();
  data.clear_valid();
  data.clear_cache_dir();
  for (int i = 0; i < data.feature_size(); ++i) {
    if (!data.feature(i).text().has_tokenizer_file()) continue;
    const uint64_t content = hash(tokenizers[i].tokenizer_json());
    data.mutable_feature(i)->mutable_text()->set_tokenizer_file(std::to_string(content));
  }
  if (!may_group_copies(job)) data.set_group_copies(false);
  if (data.has_next_token()) data.mutable_next_token()->Clear();
  if (data.has_valid_fraction()) data.set_split_seed(config::split_seed(job));
  if (config::task_of(job) == config::Task::kTagging) data.set_tagging(true);
  relevant.mutable_model()->set_loss(job.model().loss());
  seed = hash(unicode_version(), hash_combine(seed, kCacheFormat));
  for (int feature = 0; const int space : config::id_spaces(job)) {
    if (space != feature) seed = hash_combine(hash_combine(seed, feature), space);
    ++feature;
  }
  return hash(relevant.SerializeAsString(), seed);
}

/// Of all in a summary that decides how a row is encoded.
uint64_t hash_encoding(const Summary& summary, uint64_t seed) {
  Summary relevant;
  *relevant.mutable_label() = summary.label();
  *relevant.mutable_vocabulary() = summary.vocabulary();
  *relevant.mutable_statistics() = summary.statistics();
  *relevant.mutable_label_scale() = summary.label_scale();
  relevant.set_mean_weight(summary.mean_weight());
  return hash(relevant.SerializeAsString(), seed);
}

/// The records that one block has for one split.
struct EncodedRows {
  std::vector<int32_t> words;
  std::vector<Dataset::IndexEntry> index;
  bool has_known_label = false;
  /// The message about the first label that the model lacks, if any.
  std::string first_unknown;
  int64_t cut_rows = 0;
};

std::array<EncodedRows, 2> encode_block(const Block& block, const Encoder& encoder) {
  std::array<EncodedRows, 2> splits;
  for (const Example& example : block.examples) {
    EncodedRows& rows = splits.at(example.is_for_validation ? 1 : 0);
    rows.index.push_back({std::ssize(rows.words), example.row.line, example.row.part});
    rows.cut_rows += encoder.encode(example, rows.words) ? 1 : 0;
    const std::optional<std::string_view> label = encoder.unknown_label(example);
    if (example.is_for_validation && !rows.has_known_label)
      rows.has_known_label = encoder.knows_a_label_of(example);
    if (!label || !rows.first_unknown.empty()) continue;
    const InputError unknown = block.error(
        example,
        fmt::format("the label {} is not one that the model is trained on", quote(*label)));
    if (!example.is_for_validation) throw InputError(unknown);
    rows.first_unknown = unknown.what();
  }
  return splits;
}

/// Appends the blocks of one split to its files.
class SplitWriter {
 public:
  SplitWriter(Cache::Writer& output, bool is_for_validation)
      : output_(output), is_for_validation_(is_for_validation) {}

  void add(EncodedRows& rows) {
    for (Dataset::IndexEntry& entry : rows.index) entry.first_word += words_;
    output_.append(records_file(is_for_validation_), bytes_of(rows.words));
    output_.append(index_file(is_for_validation_), bytes_of(rows.index));
    words_ += std::ssize(rows.words);
    examples_ += std::ssize(rows.index);
    if (first_unknown_.empty()) first_unknown_ = rows.first_unknown;
    has_known_label_ |= rows.has_known_label;
    cut_rows_ += rows.cut_rows;
  }

  int64_t examples() const { return examples_; }
  int64_t cut_rows() const { return cut_rows_; }

  void check_some_label_is_known() const {
    if (!has_known_label_ && !first_unknown_.empty()) throw InputError("{}", first_unknown_);
  }

 private:
  Cache::Writer& output_;
  bool is_for_validation_;
  int64_t words_ = 0;
  int64_t examples_ = 0;
  bool has_known_label_ = false;
  std::string first_unknown_;
  int64_t cut_rows_ = 0;
};

void check_stream_lengths(const config::LoadedJob& config, const Splits& splits) {
  const config::Data& settings = config.job.data();
  const int64_t tokens = splits.train.token_count();
  if (tokens == 0) {
    throw config.origins.error("data.train", settings.train() + " has no token to predict");
  }
  if (splits.valid && splits.valid->token_count() == 0) {
    throw settings.has_valid()
        ? config.origins.error("data.valid", settings.valid() + " has no token to predict")
        : config.origins.error("data.valid_fraction", "holds out no token to predict");
  }
  if (settings.next_token().shuffle() && tokens < settings.next_token().window()) {
    throw config.origins.error(
        "data.next_token.window",
        fmt::format("is {}, and {} has only {} to predict; `shuffle` needs a whole window",
                    settings.next_token().window(), settings.train(), counted(tokens, "token")));
  }
}

}  // namespace

Corpus::Corpus(const config::LoadedJob& config, Cache cache, int threads,
               const checkpoint::Manifest* stored)
    : config_(config),
      cache_(std::move(cache)),
      threads_(threads),
      train_(files_of(config, "data.train", config.job.data().train())),
      tokenizers_(read_tokenizer_files(config, stored)),
      format_(config.job.data().format()) {
  const config::Data& settings = config.job.data();
  if (settings.has_valid()) valid_ = files_of(config, "data.valid", settings.valid());
  if (valid_ && may_group_copies(config.job)) check_files_differ(config);
  if (format_ == config::Data::TOKENS) {
    while_unchanged([&] {
      const uint64_t content = ready_.emplace(config, cache_, train_, valid_).content_hash();
      key_ = hash_settings(config.job, tokenizers_, content);
    });
    return;
  }
  const uint64_t train = train_.content_hash(cache_);
  key_ = hash_settings(config.job, tokenizers_,
                       hash_combine(train, valid_ ? valid_->content_hash(cache_) : 0));
  if (format_ != config::Data::AUTO) return;
  const auto parse = [&](const Cache::Entry& entry) {
    return config::Data::Format_Parse(entry.at("format").read_all(), &format_);
  };
  cached({.name = fmt::format("format-{:016x}", key_), .files = {"format"}, .accept = parse},
         [&](Cache::Writer& output, auto& /*warnings*/) {
           output.append("format",
                         config::Data::Format_Name(detect_format(settings, settings.train())));
         });
}

void Corpus::while_unchanged(const std::function<void()>& work) const {
  const auto check = [&] {
    train_.check_unchanged();
    if (valid_) valid_->check_unchanged();
  };
  try {
    work();
  } catch (const InputError&) {
    check();
    throw;
  }
  check();
}

Cache::Entry Corpus::cached(Cache::Recipe recipe, const Maker& make) const {
  recipe.files.emplace_back("warnings");
  recipe.make = [&](Cache::Writer& output) {
    std::vector<std::string> warnings;
    try {
      while_unchanged([&] { make(output, warnings); });
    } catch (const InputError&) {
      for (const std::string& warning : warnings) log::warn("{}", warning);  // They may explain it.
      throw;
    }
    output.append("warnings", join(warnings, "\n"));
  };
  Cache::Entry entry = cache_.get(recipe);
  for (const std::string& warning : split_list(entry.at("warnings").read_all(), '\n')) {
    log::warn("{}", warning);
  }
  return entry;
}

Summary Corpus::summary() const {
  if (ready_) return ready_->summary(tokenizers_);
  Summary summary;
  const auto parse = [&](const Cache::Entry& entry) {
    return summary.ParseFromString(entry.at("summary").read_all());
  };
  cached({.name = fmt::format("summary-{:016x}", key_), .files = {"summary"}, .accept = parse},
         [&](Cache::Writer& output, auto& warnings) {
           const auto progress = [&] { output.show_progress(); };
           std::vector<bool> picks;
           output.append("summary",
                         config::serialize(summarize(config_, {threads_, progress, &picks},
                                                     warnings, tokenizers_),
                                           "the vocabularies", "set `min_count` or `buckets`"));
           picks_ = std::move(picks);
         });
  fit_label_scale(config_.job.model(), summary);
  copies_ = summary.copies();
  summary.clear_copies();
  return summary;
}

Splits Corpus::encode(const Summary& summary) const {
  Splits splits = ready_ ? ready_->open(summary) : encode_rows(summary);
  if (config_.job.data().has_next_token()) check_stream_lengths(config_, splits);
  if (compares_streams(config_.job)) leave_out_copied_tokens(summary, splits);
  return splits;
}

void Corpus::leave_out_copied_tokens(const Summary& summary, Splits& splits) const {
  if (!splits.valid) return;
  Dataset& valid = *splits.valid;
  const auto load = [&](const Cache::Entry& entry) {
    valid.leave_out(load_all<Range>(entry.at("ranges").read_all()));
    return true;
  };
  cached({.name = fmt::format("copies-{:016x}", hash_encoding(summary, key_)),
          .files = {"ranges"},
          .accept = load},
         [&](Cache::Writer& output, auto& warnings) {
           const std::vector<Range> copies = find_copied_tokens(
               splits.train, valid, phrase_length(id_count(summary.vocabulary(0))),
               [&] { output.show_progress(); });
           report_copied_tokens(config_, copies, valid.token_count(), warnings);
           output.append("ranges", bytes_of(copies));
         });
}

Splits Corpus::encode_rows(const Summary& summary) const {
  check_vocabularies(config_, summary);
  if (!copies_) this->summary();
  const Copies copies = copies_.value_or(Copies());
  const config::Job& job = config_.job;
  const Cache::Entry entry = cached(
      {.name = fmt::format("rows-{:016x}", hash_encoding(summary, key_)),
       .files = {records_file(false), index_file(false), records_file(true), index_file(true)}},
      [&](Cache::Writer& output, auto& warnings) {
        const Schema schema(job, Labels::kRequired, summary.vocabulary());
        const Encoder encoder(schema, summary);
        std::vector<bool> picks = std::exchange(picks_, {});
        SplitWriter train(output, false);
        SplitWriter valid(output, true);
        scan(schema, copies, {threads_, [&] { output.show_progress(); }, &picks},
             [&](const Block& block) {
               return [&, splits = encode_block(block, encoder)]() mutable {
                 train.add(splits[0]);
                 valid.add(splits[1]);
               };
             });
        valid.check_some_label_is_known();
        if (const int64_t cut = train.cut_rows() + valid.cut_rows(); cut > 0) {
          warnings.push_back(describe_cut_rows(cut, train.examples() + valid.examples()));
        }
      });

  const auto open = [&](bool is_for_validation, const DataFiles& files) {
    return Dataset(job, Classes::of(summary), entry.at(records_file(is_for_validation)),
                   entry.at(index_file(is_for_validation)), files.parts(),
                   job.data().has_next_token() ? end_of_row_id(summary) : 0);
  };
  Splits splits{open(false, train_)};
  if (config::has_validation_rows(job)) splits.valid = open(true, valid_ ? *valid_ : train_);
  return splits;
}

}  // namespace lockstep::data
