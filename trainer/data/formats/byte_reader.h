#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/local_files.h"
#include "run/progress.h"
#include "run/stop_signal.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib names it.

// Input files as bytes: finding them, telling their versions apart, and streaming them.

namespace lockstep::data {

class ZstdStream;

/// Preparing data may take longer than a queue's notice, so its long loops call this. It throws an
/// Error of kStopped that names the signal, if one has come. It costs a system call.
inline void give_way_to_stop_signal() {
  if (const auto signal = stop_signal()) throw Error(ExitCode::kStopped, signal_name(*signal));
}

/// The same, for a loop that is getting on with its work and not just waiting.
inline void note_work_or_stop() {
  progress::note_work();
  give_way_to_stop_signal();
}

/// What tells one version of a file or directory from another, without reading it. Times are since
/// the epoch, by the file system's clock.
struct FileStamp {
  uint64_t inode = 0;
  uint64_t size = 0;
  /// The mtime, which a user can set, and the ctime, which nobody can.
  std::chrono::nanoseconds modified{};
  std::chrono::nanoseconds changed{};

  bool operator==(const FileStamp&) const = default;

  /// Empty for a pipe or a device, and on an error, which is left in errno.
  static std::optional<FileStamp> of(int descriptor);
  /// Opens the file, which makes NFS ask its server. It must not be a pipe that is yet to be read.
  static std::optional<FileStamp> of(const std::string& path);
};

/// The files that a path stands for: itself, or else the matches of a glob in sorted order.
/// Throws an InputError if there is none.
std::vector<std::string> part_files(const std::string& path);

/// "train.csv:12", or "train.csv" for a line whose number is unknown, and so is not positive.
inline std::string place_in_file(const std::string& path, int64_t line) {
  return line > 0 ? fmt::format("{}:{}", path, line) : path;
}

/// "train.csv:12: <cause>"
inline InputError error_at(const std::string& path, int64_t line, std::string_view cause) {
  return InputError("{}: {}", place_in_file(path, line), cause);
}

/// Streams the bytes of a file or pipe, and unpacks gzip and zstd. Gzip data goes through gzread,
/// which waits for a full buffer. Other data is handed over as it arrives.
class ByteReader {
 public:
  /// "-" is stdin.
  explicit ByteReader(const std::string& path);
  ~ByteReader();

  /// The next bytes, valid until the next call. Empty at the end. Throws a RuntimeError if the file
  /// has been written to since it was opened, and gives way to a stop signal.
  std::string_view next();
  /// Once `next` has come to the end: what was wrong with packed data. Empty if nothing was.
  std::string_view damage() const;
  /// Throws a RuntimeError if the file has been written to since it was opened.
  void check_unchanged() const;
  /// Whether a pipe stays empty for a moment, as it does when its writer waits for an answer.
  bool has_paused() const;

  /// How far into the stored file the bytes began that `next` gave last.
  uint64_t position() const { return position_; }
  /// Moves ahead to about `position` where that takes no reading, so not in packed data or a pipe.
  void seek_ahead(uint64_t position);

  /// Or anything else that is no regular file.
  bool is_pipe() const { return !stamp_; }
  bool is_packed() const { return gzip_ != nullptr || zstd_ != nullptr; }
  /// For a format that is read in place. A pipe's size is 0.
  const FileDescriptor& file() const { return file_; }
  uint64_t size() const { return stamp_ ? stamp_->size : 0; }
  /// As messages name it.
  const std::string& name() const { return name_; }

 private:
  /// These put bytes into `buffer_`, and return how many. None means the end.
  size_t read_stored(size_t offset = 0);
  size_t read_zstd();
  void look_for_zstd();
  bool is_gzip_damaged() const;

  std::string name_;
  FileDescriptor file_;
  /// When it was opened.
  std::optional<FileStamp> stamp_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> gzip_;
  std::unique_ptr<ZstdStream> zstd_;
  std::string buffer_;
  /// How many bytes of `buffer_` were read to look for a signature, and are yet to be handed over.
  size_t held_ = 0;
  bool at_end_ = false;
  uint64_t position_ = 0;
};

}  // namespace lockstep::data
