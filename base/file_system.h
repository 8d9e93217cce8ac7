#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// The interface to files, its implementation for local disks and NFS, and operations on paths.

namespace lockstep {

/// A file open for writing. Destroying it without `close` discards any error.
class WritableFile {
 public:
  virtual ~WritableFile() = default;
  virtual void append(std::string_view bytes) = 0;
  /// Makes the content durable. The file's name needs `sync_directory` as well.
  virtual void sync() = 0;
  virtual void close() = 0;
};

/// A file open for reading. It keeps its content if another file takes its name.
class ReadableFile {
 public:
  virtual ~ReadableFile() = default;
  virtual uint64_t size() const = 0;
  /// Returns how many bytes it got, which is fewer only at the end of the file.
  virtual size_t read(uint64_t offset, std::span<char> bytes) const = 0;
  /// The whole content, whose pages are read as they are used. It may outlive the file.
  virtual std::shared_ptr<const char> map() const = 0;
};

/// Every access to a run's files goes through here, so that tests can fail or cut any call.
/// A failure is a RuntimeError that names the path and the errno.
class FileSystem {
 public:
  enum class Kind { kMissing, kFile, kDirectory };
  /// kContinue starts at the file's end like kAppend, and then keeps its own place. While the file
  /// is open so, `truncate` knows of the writer, if the storage has locks.
  enum class Mode { kTruncate, kAppend, kContinue };

  virtual ~FileSystem() = default;

  virtual Kind kind(const std::string& path) = 0;
  virtual std::string read(const std::string& path) = 0;
  /// The names in a directory, sorted.
  virtual std::vector<std::string> list(const std::string& directory) = 0;
  /// Creates the file if it is missing.
  virtual std::unique_ptr<WritableFile> open(const std::string& path, Mode mode) = 0;
  /// Does nothing if the directory exists.
  virtual void make_directory(const std::string& path) = 0;
  /// Atomic. Replaces a file at `to`, but not a directory that has entries.
  virtual void rename(const std::string& from, const std::string& to) = 0;
  /// Removes a file, a link or an empty directory. Returns false for a directory with entries.
  virtual bool remove(const std::string& path) = 0;
  virtual void sync_directory(const std::string& path) = 0;

  // These four go through the whole file, unless a file system can do better.
  virtual std::unique_ptr<ReadableFile> open_for_reading(const std::string& path);
  virtual uint64_t size(const std::string& path);
  /// The bytes from `offset` to the end.
  virtual std::string read_from(const std::string& path, uint64_t offset);
  /// Keeps the first `size` bytes, durably. A file that links share with other paths, or that a
  /// kContinue writer has open, becomes this path's own first, so that neither changes the other.
  virtual void truncate(const std::string& path, uint64_t size);

  bool exists(const std::string& path) { return kind(path) != Kind::kMissing; }
  /// Makes `path` and its missing parents, durably. Throws an InputError if it has a
  /// `fault_of_path`.
  void make_directories(const std::string& path);
  /// Removes a tree, if it exists, without following links.
  void remove_all(const std::string& path);
  void write_synced(const std::string& path, std::string_view bytes);
  /// Readers see the old content or the new, whenever the writer dies.
  void replace(const std::string& path, std::string_view bytes);
};

/// How the name of a file begins while `replace` writes it.
inline constexpr std::string_view kDraftPrefix = ".lockstep-draft-";

/// Makes `files` keep the contract of FileSystem on NFS, which departs from it in two ways:
///
/// - A client remembers for up to a minute that a name is missing, though another host has made it
///   since. Here a name is missing only if it still is once its directory has been refreshed.
/// - A file that is removed while this host has it open stays, as `.nfs` and a number, and refuses
///   to be removed again. Here it is not listed, and its directory stays until a later `remove`.
class NfsTolerantFileSystem final : public FileSystem {
 public:
  /// Makes the client ask the server whether a directory has changed. Does not throw.
  using Refresh = std::function<void(const std::string& directory)>;

  NfsTolerantFileSystem(FileSystem& files, Refresh refresh)
      : files_(files), refresh_(std::move(refresh)) {}

  Kind kind(const std::string& path) override;
  std::string read(const std::string& path) override;
  std::vector<std::string> list(const std::string& directory) override;
  std::unique_ptr<WritableFile> open(const std::string& path, Mode mode) override;
  void make_directory(const std::string& path) override;
  void rename(const std::string& from, const std::string& to) override;
  bool remove(const std::string& path) override;
  void sync_directory(const std::string& path) override;
  std::unique_ptr<ReadableFile> open_for_reading(const std::string& path) override;
  uint64_t size(const std::string& path) override;
  std::string read_from(const std::string& path, uint64_t offset) override;
  void truncate(const std::string& path, uint64_t size) override;

 private:
  void look_up(const std::string& path);

  FileSystem& files_;
  Refresh refresh_;
};

/// The operating system's files, behind an NfsTolerantFileSystem.
FileSystem& local_file_system();

std::string join_path(std::string_view directory, std::string_view name);
/// "." for a bare name.
std::string parent_path(std::string_view path);
std::string base_name(std::string_view path);

/// Why `path` is not what its author took it for, and what to write instead: it is a URL, or begins
/// with a `~` or a variable that no shell has expanded. The system would take either for the name
/// of a folder. Empty for an ordinary path.
std::optional<std::string> fault_of_path(std::string_view path);

/// The absolute path, with the links resolved in the part of it that exists.
std::string resolved(const std::string& path);

}  // namespace lockstep
