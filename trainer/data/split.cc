#include "trainer/data/split.h"

#include <sys/stat.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/text.h"
#include "config/tokens.h"
#include "trainer/data/formats/byte_reader.h"
#include "trainer/data/labels.h"

namespace lockstep::data {
namespace {

/// The small letter of each character of two bytes, if it has two as well. That covers the Latin,
/// Greek and Cyrillic alphabets at a fraction of the cost of folding.
constexpr int32_t kEndOfTwoBytes = 0x800;
std::array<int32_t, kEndOfTwoBytes> small_letters() {
  std::array<int32_t, kEndOfTwoBytes> letters;
  for (int32_t character = 0; character < kEndOfTwoBytes; ++character) {
    const int32_t small = utf8proc_tolower(character);
    letters[character] = small < kEndOfTwoBytes ? small : character;
  }
  return letters;
}

/// Without capitals and runs of white space, in which copies of a text often differ.
uint64_t hash_text(std::string_view text, uint64_t seed) {
  static const auto small = small_letters();
  thread_local std::string buffer;
  if (buffer.size() < text.size()) buffer.resize(text.size());
  char* const plain = buffer.data();
  size_t size = 0;
  bool after_space = true;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto c = static_cast<unsigned char>(text[i]);
    const bool is_space = c <= ' ';
    if (c >> 5 == 0b110 && i + 1 < text.size()) {
      const int32_t letter = small[(c & 0x1F) << 6 | (text[++i] & 0x3F)];
      plain[size++] = static_cast<char>(0xC0 | letter >> 6);
      plain[size++] = static_cast<char>(letter);
    } else {
      plain[size] = static_cast<char>(is_space ? ' ' : c | (c >= 'A' && c <= 'Z' ? 0x20 : 0));
      size += is_space && after_space ? 0 : 1;
    }
    after_space = is_space;
  }
  if (size > 0 && after_space) --size;
  return size == 0 ? seed : hash({plain, size}, seed);
}

bool has_text(const Schema& schema) {
  return std::ranges::any_of(schema.settings().feature(), &config::Feature::has_text);
}

}  // namespace

bool may_group_copies(const config::Job& job) {
  return config::scores_unseen_rows(job) &&
         (!job.data().has_group_copies() || job.data().group_copies());
}

std::optional<uint64_t> key_of(const Schema& schema, const Example& example) {
  constexpr size_t kShortLine = 32;
  if (config::streams_whole_files(schema.settings())) return {};
  uint64_t key = 0;
  size_t text_bytes = 0;
  for (int i = 0; i < schema.settings().feature_size(); ++i) {
    const config::Feature& feature = schema.settings().feature(i);
    if (feature.has_numbers()) {
      // A text that is sent again is a copy, whenever that is.
      if (feature.numbers().dates() && has_text(schema)) continue;
      const std::span<const double> numbers = schema.numbers(example, i);
      key = hash(bytes_of(numbers.data(), numbers.size()), key);
      continue;
    }
    for (const Cell& cell : schema.cells(example, i)) {
      ++key;
      for (const std::string& value : cell) {
        text_bytes += value.size();
        if (!value.empty()) key = feature.has_text() ? hash_text(value, key) : hash(value, key);
      }
    }
  }
  if (schema.task() == config::Task::kNextToken && text_bytes < kShortLine) return {};
  return key;
}

bool is_in_both(const Copies& copies, std::optional<uint64_t> key) {
  return key && std::ranges::binary_search(copies.in_both(), *key);
}

bool are_too_many_copies(const config::Data& settings, int64_t copies, int64_t all) {
  return copies == all || (2 * copies > all && !settings.group_copies());
}

Holdout::Holdout(const config::Job& job, const Schema& schema, const Copies& copies)
    : schema_(schema),
      copies_(copies),
      seed_(hash("holdout", config::split_seed(job))),
      share_(std::max<uint64_t>(static_cast<uint64_t>(job.data().valid_fraction() * 0x1p32), 1)) {}

Holdout::Stratum& Holdout::stratum_of(std::string_view label) {
  if (const auto known = by_spelling_.find(label); known != by_spelling_.end()) {
    return *known->second;
  }
  const std::string name = class_of(label, schema_.settings());
  Stratum& stratum = strata_.try_emplace(name, Stratum{hash(name, seed_)}).first->second;
  by_spelling_.emplace(label, &stratum);
  return stratum;
}

bool Holdout::takes_next(Stratum& stratum) const {
  if (stratum.rows++ < 0) return false;
  const auto row = static_cast<uint64_t>(stratum.rows - 1);
  const auto run = static_cast<uint64_t>((__uint128_t{row} * share_) >> 32);
  const auto first_row_of = [&](__uint128_t index) {
    return static_cast<uint64_t>(((index << 32) + share_ - 1) / share_);
  };
  const uint64_t length = first_row_of(run + 1) - first_row_of(run);
  return row - first_row_of(run) == hash_combine(stratum.salt, run) % length;
}

void Holdout::pick(std::span<Example> examples) {
  std::vector<std::optional<uint64_t>> keys(examples.size());
  for (size_t i = 0; i < examples.size() && copies_.are_grouped(); ++i) {
    keys[i] = key_of(schema_, examples[i]);
    picked_.prefetch(keys[i].value_or(0));
  }
  for (size_t i = 0; i < examples.size(); ++i) {
    examples[i].is_for_validation = takes(examples[i], keys[i]);
  }
}

bool Holdout::brings_new_label(const Example& example) {
  if (!config::has_label_lists(schema_.task())) return false;
  const size_t known = listed_labels_.size();
  listed_labels_.insert(schema_.labels(example).begin(), schema_.labels(example).end());
  return listed_labels_.size() > known;
}

bool Holdout::takes(const Example& example, std::optional<uint64_t> key) {
  const bool has_one_class =
      schema_.task() != config::Task::kRegression && !config::has_label_lists(schema_.task());
  Stratum& stratum = stratum_of(has_one_class ? schema_.label(example) : "");
  if (!key) return !brings_new_label(example) && takes_next(stratum);

  if (int32_t* rows = picked_.find(*key)) {
    ++remembered_rows_;
    if (*rows > 0 && *rows < INT32_MAX) ++*rows;
    return *rows > 0;
  }
  if (picked_.size() == kMostRemembered) return hash_combine(seed_, *key) >> 32 < share_;
  const bool is_picked =
      !brings_new_label(example) && takes_next(stratum) && !is_in_both(copies_, key);
  picked_.insert(*key, is_picked ? 1 : 0);
  ++remembered_rows_;
  return is_picked;
}

std::vector<uint64_t> Holdout::dominant_keys() const {
  int64_t picked_rows = 0;
  picked_.for_each([&](uint64_t, int32_t rows) { picked_rows += rows; });
  std::vector<uint64_t> keys;
  picked_.for_each([&](uint64_t key, int64_t rows) {
    const bool is_unusual = rows * static_cast<int64_t>(picked_.size()) > 10 * remembered_rows_;
    if (is_unusual && 20 * rows > picked_rows) keys.push_back(key);
  });
  std::ranges::sort(keys);
  return keys;
}

void Overlap::add_validation_row(std::optional<uint64_t> key) {
  ++rows_;
  if (!key) return;
  if (int32_t* rows = rows_of_key_.find(*key)) {
    if (*rows < INT32_MAX) ++*rows;
  } else {
    rows_of_key_.insert(*key, 1);
  }
}

void Overlap::add_training_row(std::optional<uint64_t> key) {
  if (!key) return;
  int32_t* rows = rows_of_key_.find(*key);
  if (rows == nullptr || *rows == 0) return;
  copied_rows_ += std::exchange(*rows, 0);
  in_both_.push_back(*key);
}

void Overlap::leave_out(const config::LoadedJob& config, Copies& copies,
                        std::vector<std::string>& warnings) {
  if (copied_rows_ == 0) return;
  const config::Data& settings = config.job.data();
  if (are_too_many_copies(settings, copied_rows_, rows_)) {
    throw config.origins.error(
        "data.valid",
        fmt::format(
            "has copies of training rows, {} of {}, so its score would flatter. Name unseen "
            "rows, or set data.group_copies {}to false if such rows recur by nature",
            copied_rows_, rows_, copied_rows_ < rows_ ? "to true to leave them out, or " : ""));
  }
  std::ranges::sort(in_both_);
  copies.mutable_in_both()->Add(in_both_.begin(), in_both_.end());
  warnings.push_back(
      fmt::format("left out {} of {} whose features are those of a training row; "
                  "data.group_copies=false keeps such rows",
                  counted(copied_rows_, "row"), settings.valid()));
}

void check_files_differ(const config::LoadedJob& config) {
  const auto identity = [](const std::string& path) {
    struct stat info = {};
    if (::stat(path.c_str(), &info) != 0) {
      throw InputError("cannot open {}: {}", path, describe_errno(errno));
    }
    return std::pair(info.st_dev, info.st_ino);
  };
  std::map<std::pair<dev_t, ino_t>, std::string> training;
  for (const std::string& part : part_files(config.job.data().train())) {
    training.emplace(identity(part), part);
  }
  for (const std::string& part : part_files(config.job.data().valid())) {
    const auto same = training.find(identity(part));
    if (same == training.end()) continue;
    throw config.origins.error(
        "data.valid",
        fmt::format("{} is also a training file{}, so its score would flatter. Name unseen rows, "
                    "or set data.group_copies to false",
                    part, same->second == part ? "" : ", as " + same->second));
  }
}

Variety::Variety(const Schema& schema) {
  if (!has_text(schema)) columns_.resize(schema.columns().size() - 1);
}

void Variety::add(std::span<const uint64_t> cells) {
  constexpr double kMostCombinations = 1e6;
  ++rows_;
  double combinations = 1;
  for (size_t i = 0; i < columns_.size(); ++i) {
    const uint64_t cell = cells[i + 1];  // The label's comes first.
    if (columns_[i].find(cell) == nullptr) columns_[i].insert(cell, 0);
    combinations *= static_cast<double>(columns_[i].size());
  }
  if (combinations > kMostCombinations) columns_.clear();
}

bool Variety::forces_copies() const {
  // A file that was merely joined to itself has each value a few times.
  constexpr size_t kLeastRowsOfValue = 10;
  size_t combinations = 1;
  for (const KeyTable& values : columns_) {
    if (std::cmp_greater(kLeastRowsOfValue * values.size(), rows_)) return false;
    combinations *= values.size();
  }
  return !columns_.empty() && std::cmp_less_equal(combinations, rows_);
}

}  // namespace lockstep::data
