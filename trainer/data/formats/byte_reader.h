#pragma once

#include <memory>
#include <string>

#include "base/file_descriptor.h"
#include "trainer/data/formats/file_stamp.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib names it.

namespace lockstep::data {

/// Streams the bytes of a file or pipe. Gzip data goes through gzread, which waits for a full
/// buffer. Other data is handed over as it arrives.
class ByteReader {
 public:
  /// "-" is stdin.
  explicit ByteReader(const std::string& path);

  /// The next bytes, valid until the next call. Empty at the end. Throws a RuntimeError if the file
  /// has been written to since it was opened, and gives way to a stop signal.
  std::string_view next();
  /// Once `next` has come to the end: whether the gzip data was corrupt or cut short.
  bool is_damaged() const;
  /// Whether a pipe stays empty for a moment, as it does when its writer waits for an answer.
  bool has_paused() const;

  /// How far into the stored file the bytes began that `next` gave last.
  uint64_t position() const { return position_; }
  /// Moves ahead to about `position` where that takes no reading, so not in gzip data or a pipe.
  void seek_ahead(uint64_t position);

  /// Or anything else that is no regular file.
  bool is_pipe() const { return !stamp_; }
  bool is_gzipped() const { return gzip_ != nullptr; }
  /// As messages name it.
  const std::string& name() const { return name_; }

 private:
  std::string name_;
  FileDescriptor file_;
  /// When it was opened.
  std::optional<FileStamp> stamp_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> gzip_;
  std::string buffer_;
  bool at_end_ = false;
  uint64_t position_ = 0;
};

}  // namespace lockstep::data
