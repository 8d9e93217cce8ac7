#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/file_descriptor.h"
#include "trainer/data/formats/file_stamp.h"

struct z_stream_s;  // NOLINT(readability-identifier-naming): zlib names it.

namespace lockstep::data {

/// Streams the bytes of a file or pipe, and unpacks them if they are gzipped. Unlike gzread, it
/// hands over what a slow pipe has sent so far.
class ByteReader {
 public:
  /// "-" is stdin.
  explicit ByteReader(const std::string& path);
  ~ByteReader();

  /// The next bytes, valid until the next call. Empty at the end, and where the data is damaged.
  /// Throws a RuntimeError if the file has been written to since it was opened, and gives way to a
  /// stop signal.
  std::string_view next();

  /// How far into the stored file the bytes began that `next` gave last.
  uint64_t position() const { return position_; }
  /// Moves ahead to about `position` where that takes no reading, so not in gzip data or a pipe.
  void seek_ahead(uint64_t position);

  /// Or anything else that is no regular file.
  bool is_pipe() const { return !stamp_; }
  bool is_gzipped() const { return gzip_ != nullptr; }
  /// Whether the bytes ended early, because the gzip data is corrupt or cut short.
  bool damaged() const { return damaged_; }
  /// As messages name it.
  const std::string& name() const { return name_; }

 private:
  void check_unchanged() const;
  size_t read_into(std::string& buffer, size_t offset);
  std::string_view next_stored();
  std::string_view next_unpacked();

  std::string name_;
  FileDescriptor file_;
  /// When it was opened. Empty for a pipe.
  std::optional<FileStamp> stamp_;
  std::string stored_;
  /// How much of `stored_` was read to look for gzip's signature, and is yet to be handed over.
  size_t sniffed_ = 0;
  bool at_end_ = false;
  uint64_t file_offset_ = 0;
  uint64_t position_ = 0;

  std::unique_ptr<z_stream_s> gzip_;
  std::string unpacked_;
  bool inside_member_ = true;
  bool damaged_ = false;
};

}  // namespace lockstep::data
