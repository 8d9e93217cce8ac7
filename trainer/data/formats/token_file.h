#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "config/job.pb.h"
#include "trainer/data/formats/byte_reader.h"

// The format TOKENS: little-endian ids of 16 or 32 bits, flat as nanoGPT writes them, or after the
// 1,024-byte header of llm.c. Files are read in place, a window at a time.

namespace lockstep::data {

/// Whether the file looks like text, packed data or Parquet, and so is no file of ids.
bool looks_like_text(const std::string& path);

/// What reading all of a file shows.
struct TokenFacts {
  /// Of the ids, whatever their size and header.
  uint64_t hash = 0;
  /// The largest id, and the first token that has it.
  int64_t largest = -1;
  int64_t largest_at = 0;
};

/// One file of ids. Any number of threads may read it.
class TokenFile {
 public:
  /// Reads only the start. Throws an InputError for a file that is cut off, that is of another
  /// kind, or whose numbers evidently have another size than `settings` say. Unless it
  /// `stays_open`, each read opens the path again.
  TokenFile(std::string path, const config::Data& settings, bool stays_open = true);

  int64_t size() const { return size_; }
  /// Such as "train.bin, token 12 (byte 24)". Both count from 0.
  std::string place_of(int64_t token) const;

  /// Copies the ids from `first` on, which must all be in the file. Throws an InputError for one
  /// that is not below `id_count`, and a RuntimeError if the file has changed since it was opened.
  void read(int64_t first, std::span<int32_t> ids, int32_t id_count) const;

  TokenFacts survey(const std::function<void()>& on_progress) const;
  /// Throws as `read` would, if the file has an id that is not below `id_count`.
  void check_ids(const TokenFacts& facts, int32_t id_count) const;

 private:
  void read_header(std::string_view start, const config::Data& settings);
  void check_flat(std::string_view start) const;
  void read_numbers(int64_t first, std::span<uint32_t> numbers) const;

  std::string path_;
  FileDescriptor file_;
  FileStamp stamp_;
  int64_t header_bytes_ = 0;
  int64_t token_bytes_;
  int64_t size_ = 0;
};

/// The parts of an input, as one stream.
class TokenStream {
 public:
  /// Throws as TokenFile does.
  TokenStream(const std::vector<std::string>& parts, const config::Data& settings);

  const std::vector<TokenFile>& parts() const { return parts_; }
  int64_t size() const { return starts_.back(); }

  /// These two are as TokenFile's, and count tokens over all parts.
  std::string place_of(int64_t token) const;
  void read(int64_t first, std::span<int32_t> ids, int32_t id_count) const;

 private:
  size_t part_of(int64_t token) const;

  std::vector<TokenFile> parts_;
  /// Where each part starts, and where the last one ends.
  std::vector<int64_t> starts_ = {0};
};

}  // namespace lockstep::data
