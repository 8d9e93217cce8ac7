#include "trainer/data/corpus.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <map>
#include <thread>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/local_files.h"
#include "base/log.h"
#include "base/text.h"
#include "config/reflection.h"
#include "trainer/data/formats/byte_reader.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/formats/sniff.h"
#include "trainer/data/labels.h"
#include "trainer/data/record.h"
#include "trainer/data/scan.h"

namespace lockstep::data {
namespace {

using namespace std::chrono_literals;

/// Part of every key. Raise it with any change to what an entry holds for given files and settings:
/// to its layout, or to how rows are read, tokenized, summarized or encoded.
constexpr uint64_t kCacheFormat = 2;

/// The hash of a file's content, by that of its stamp.
using KnownHashes = std::map<uint64_t, uint64_t>;

std::string encode_table(const KnownHashes& known) {
  std::vector<uint64_t> words;
  for (const auto& [version, content] : known) words.insert(words.end(), {version, content});
  return std::string(bytes_of(words));
}

KnownHashes decode_table(std::string_view bytes) {
  const std::vector<uint64_t> words = load_all<uint64_t>(bytes);
  KnownHashes known;
  for (size_t i = 0; i + 1 < words.size(); i += 2) known[words[i]] = words[i + 1];
  return known;
}

uint64_t version_of(const std::string& part, const FileStamp& stamp) {
  return hash(bytes_of(&stamp, 1), hash(part));
}

/// A write in the same tick of the file system's clock as the last one leaves the stamp as it is.
/// So a hash stands for a stamp only if the reading began after that tick.
void wait_for_next_tick(const std::vector<FileStamp>& stamps) {
  constexpr auto kMostClockSkew = 10min;
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  std::chrono::milliseconds tick = 0ms;
  for (const FileStamp& stamp : stamps) {
    if (stamp.changed < now - kMostClockSkew) continue;
    const bool has_whole_seconds = stamp.changed % 1s == 0s;  // As Lustre has. FAT has even ones.
    tick = std::max(tick, has_whole_seconds ? 2020ms : 20ms);
  }
  std::this_thread::sleep_for(tick);
}

uint64_t hash_content(const std::string& path, const std::function<void()>& on_progress) {
  const auto read_error = [&] {
    return RuntimeError("cannot read {}: {}", path, describe_errno(errno));
  };
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw read_error();
  Hasher hasher;
  std::string chunk(size_t{1} << 18, '\0');
  Stopwatch since_shown;
  while (const ssize_t got = ::read(file.get(), chunk.data(), chunk.size())) {
    if (got < 0 && errno != EINTR) throw read_error();
    if (got > 0) hasher.add(std::string_view(chunk).substr(0, got));
    if (since_shown.elapsed() < 100ms) continue;
    on_progress();
    since_shown = {};
  }
  on_progress();
  return hasher.digest();
}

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

uint64_t hash_settings(const config::Job& job, uint64_t seed) {
  config::Job relevant;
  config::Data& data = *relevant.mutable_data() = job.data();
  data.clear_train();
  data.clear_valid();
  data.clear_cache_dir();
  if (!may_group_copies(job)) data.set_group_copies(false);
  if (data.has_next_token()) data.mutable_next_token()->Clear();
  if (data.has_valid_fraction()) data.set_split_seed(config::split_seed(job));
  relevant.mutable_model()->set_loss(job.model().loss());
  seed = hash(unicode_version(), hash_combine(seed, kCacheFormat));
  return hash(relevant.SerializeAsString(), seed);
}

/// Of all in a summary that decides how a row is encoded.
uint64_t hash_encoding(const Summary& summary, uint64_t seed) {
  Summary relevant;
  *relevant.mutable_label() = summary.label();
  *relevant.mutable_vocabulary() = summary.vocabulary();
  *relevant.mutable_statistics() = summary.statistics();
  *relevant.mutable_label_scale() = summary.label_scale();
  return hash(relevant.SerializeAsString(), seed);
}

/// The records that one block has for one split.
struct EncodedRows {
  std::vector<int32_t> words;
  std::vector<Dataset::IndexEntry> index;
  int64_t unknown_labels = 0;
  std::string first_unknown;
};

std::array<EncodedRows, 2> encode_block(const Block& block, const Schema& schema,
                                        const Encoder& encoder) {
  std::array<EncodedRows, 2> splits;
  for (const Example& example : block.examples) {
    EncodedRows& rows = splits.at(example.is_for_validation ? 1 : 0);
    rows.index.push_back({std::ssize(rows.words), example.row.line, example.row.part});
    encoder.encode(example, rows.words);
    if (encoder.knows_label(example) || rows.unknown_labels++ > 0) continue;
    const InputError unknown =
        block.error(example, fmt::format("the label {} is not one that the model is trained on",
                                         quote(schema.label(example))));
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
    if (unknown_labels_ == 0) first_unknown_ = rows.first_unknown;
    unknown_labels_ += rows.unknown_labels;
  }

  void check_some_label_is_known() const {
    if (examples_ > 0 && unknown_labels_ == examples_) throw InputError("{}", first_unknown_);
  }

 private:
  Cache::Writer& output_;
  bool is_for_validation_;
  int64_t words_ = 0;
  int64_t examples_ = 0;
  int64_t unknown_labels_ = 0;
  std::string first_unknown_;
};

}  // namespace

DataFiles::DataFiles(const std::string& path) : path_(path), parts_(part_files(path)) {
  for (const std::string& part : parts_) {
    if (std::error_code ignored; !std::filesystem::is_regular_file(part, ignored)) {
      throw InputError("{} is not a regular file, which it must be to be read more than once",
                       part);
    }
    const std::optional<FileStamp> stamp = FileStamp::of(part);
    if (!stamp) throw InputError("cannot open {}: {}", part, describe_errno(errno));
    stamps_.push_back(*stamp);
  }
}

uint64_t DataFiles::content_hash(const Cache& cache) const {
  std::vector<uint64_t> versions;
  for (size_t i = 0; i < parts_.size(); ++i) {
    versions.push_back(version_of(std::filesystem::absolute(parts_[i]), stamps_[i]));
  }
  KnownHashes known;
  const auto hash_new_versions = [&](const std::function<void()>& on_progress) {
    wait_for_next_tick(stamps_);
    for (size_t i = 0; i < parts_.size(); ++i) {
      if (!known.contains(versions[i])) known[versions[i]] = hash_content(parts_[i], on_progress);
    }
    check_unchanged();
  };
  // Other versions stay in the table, since hosts that share it may each have their own copy.
  // Each user has a table, since one cannot rewrite another's.
  const Cache::Recipe recipe{
      .name = fmt::format("hashes-{:016x}",
                          hash(std::filesystem::absolute(path_).string(), ::geteuid())),
      .files = {"table"},
      .make =
          [&](Cache::Writer& output) {
            hash_new_versions([&] { output.show_progress(); });
            output.append("table", encode_table(known));
          },
      .accept =
          [&](const Cache::Entry& entry) {
            known = decode_table(entry.at("table").read_all());
            return std::ranges::all_of(versions, [&](uint64_t one) { return known.contains(one); });
          }};
  if (!cache.is_read_only()) {
    cache.get(recipe);
  } else if (!cache.find(recipe)) {
    hash_new_versions(note_work_or_stop);
  }

  uint64_t all = 0;
  for (size_t i = 0; i < parts_.size(); ++i) {
    // The name can decide the format, and the label.
    all = hash_combine(hash(base_name(parts_[i]), all), known.at(versions[i]));
  }
  return all;
}

void DataFiles::check_unchanged() const {
  try {
    const DataFiles now(path_);
    if (now.parts_ == parts_ && now.stamps_ == stamps_) return;
  } catch (const InputError& error) {
    throw RuntimeError("{} changed while it was being read: {}", path_, error.what());
  }
  throw RuntimeError("{} changed while it was being read", path_);
}

Corpus::Corpus(const config::LoadedJob& config, Cache cache, int threads)
    : config_(config),
      cache_(std::move(cache)),
      threads_(threads),
      train_(files_of(config, "data.train", config.job.data().train())) {
  const config::Data& settings = config.job.data();
  if (settings.has_valid()) valid_ = files_of(config, "data.valid", settings.valid());
  if (valid_ && may_group_copies(config.job)) check_files_differ(config);
  const uint64_t train = train_.content_hash(cache_);
  key_ = hash_settings(config.job, hash_combine(train, valid_ ? valid_->content_hash(cache_) : 0));
  format_ = settings.format();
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
  Summary summary;
  const auto parse = [&](const Cache::Entry& entry) {
    return summary.ParseFromString(entry.at("summary").read_all());
  };
  cached({.name = fmt::format("summary-{:016x}", key_), .files = {"summary"}, .accept = parse},
         [&](Cache::Writer& output, auto& warnings) {
           const auto progress = [&] { output.show_progress(); };
           std::vector<bool> picks;
           output.append("summary", config::serialize(
                                        summarize(config_, {threads_, progress, &picks}, warnings),
                                        "the vocabularies", "set `min_count` or `buckets`"));
           picks_ = std::move(picks);
         });
  fit_label_scale(config_.job.model(), summary);
  copies_ = summary.copies();
  summary.clear_copies();
  return summary;
}

Splits Corpus::encode(const Summary& summary) const {
  check_vocabularies(config_, summary);
  if (!copies_) this->summary();
  const Copies copies = copies_.value_or(Copies());
  const config::Job& job = config_.job;
  const Cache::Entry entry = cached(
      {.name = fmt::format("rows-{:016x}", hash_encoding(summary, key_)),
       .files = {records_file(false), index_file(false), records_file(true), index_file(true)}},
      [&](Cache::Writer& output, auto& /*warnings*/) {
        const Schema schema(job, Labels::kRequired);
        const Encoder encoder(schema, summary);
        std::vector<bool> picks = std::exchange(picks_, {});
        SplitWriter train(output, false);
        SplitWriter valid(output, true);
        scan(job, copies, {threads_, [&] { output.show_progress(); }, &picks},
             [&](const Block& block) {
               return [&, splits = encode_block(block, schema, encoder)]() mutable {
                 train.add(splits[0]);
                 valid.add(splits[1]);
               };
             });
        valid.check_some_label_is_known();
      });

  const auto open = [&](bool is_for_validation, const DataFiles& files) {
    return Dataset(job, entry.at(records_file(is_for_validation)),
                   entry.at(index_file(is_for_validation)), files.parts(),
                   job.data().has_next_token() ? end_of_row_id(summary) : 0);
  };
  Splits splits{open(false, train_)};
  if (config::has_validation_rows(job)) splits.valid = open(true, valid_ ? *valid_ : train_);
  return splits;
}

}  // namespace lockstep::data
