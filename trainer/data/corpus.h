#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trainer/data/cache.h"
#include "trainer/data/dataset.h"
#include "trainer/data/formats/byte_reader.h"
#include "trainer/data/summary.h"

// From a job's data files to its encoded data sets, through the cache.

namespace lockstep::data {

/// The files that a path or a glob stands for, as they were at one moment.
class DataFiles {
 public:
  /// Throws an InputError unless they are regular files that can be read.
  explicit DataFiles(const std::string& path);

  const std::vector<std::string>& parts() const { return parts_; }

  /// Of their base names and content. The cache remembers the hash of each version of a file, so
  /// one process reads it, once. Throws as `check_unchanged` does, and gives way to a stop signal.
  uint64_t content_hash(const Cache& cache) const;

  /// Throws a RuntimeError if a file has changed, come or gone since that moment.
  void check_unchanged() const;

 private:
  std::string path_;
  std::vector<std::string> parts_;
  std::vector<FileStamp> stamps_;
};

struct Splits {
  Dataset train;
  std::optional<Dataset> valid;
};

/// A job's data files, seen through the cache. They are parsed and tokenized only if it has nothing
/// for their content and the job's settings.
class Corpus {
 public:
  /// Hashes the files that the cache does not know. `config` must outlive the corpus and its data
  /// sets.
  Corpus(const config::LoadedJob& config, Cache cache, int threads);

  /// Of the training file. Never AUTO.
  config::Data::Format format() const { return format_; }

  /// See `summarize` and `fit_label_scale`.
  Summary summary() const;

  /// With the labels, vocabularies and statistics of `summary`, which may be of other data. Throws
  /// an InputError for an empty vocabulary, or for an unknown label in a training row or in every
  /// validation row.
  Splits encode(const Summary& summary) const;

 private:
  using Maker = std::function<void(Cache::Writer&, std::vector<std::string>& warnings)>;

  /// Runs `work`, which reads the files. If they change, that is the error, whatever it found.
  void while_unchanged(const std::function<void()>& work) const;
  /// Gets an entry, to whose recipe it adds `make`. Logs the warnings of that, whether it runs now
  /// or ran before.
  Cache::Entry cached(Cache::Recipe recipe, const Maker& make) const;

  const config::LoadedJob& config_;
  Cache cache_;
  int threads_;
  DataFiles train_;
  std::optional<DataFiles> valid_;
  config::Data::Format format_ = config::Data::AUTO;
  /// Of the content, and of all else that decides what is made of it.
  uint64_t key_ = 0;
  /// The split belongs to these files, whatever summary their rows are encoded with.
  mutable std::optional<Copies> copies_;
  /// See ScanOptions. Empty unless this process has made the summary.
  mutable std::vector<bool> picks_;
};

}  // namespace lockstep::data
