#include "base/file_system.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/local_files.h"
#include "base/privacy.h"
#include "base/text.h"

namespace lockstep {
namespace {

std::string_view without_trailing_slashes(std::string_view path) {
  while (path.size() > 1 && path.back() == '/') path.remove_suffix(1);
  return path;
}

/// As in RFC 3986, with its colon.
bool is_scheme(std::string_view name) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '+' || c == '-' || c == '.';
  };
  return name.ends_with(':') && std::isalpha(static_cast<unsigned char>(name[0])) != 0 &&
         std::all_of(name.begin(), name.end() - 1, is_allowed);
}

/// Whether this is the name that Linux gives to a file that was removed while open.
bool is_removed_file(std::string_view name) {
  constexpr std::string_view kPrefix = ".nfs";
  constexpr size_t kDigits = 24;
  return name.size() == kPrefix.size() + kDigits && name.starts_with(kPrefix) &&
         name.find_first_not_of("0123456789abcdef", kPrefix.size()) == std::string_view::npos;
}

[[noreturn]] void fail(std::string_view action, const std::string& path) {
  throw RuntimeError("cannot {} {}: {}", action, path, describe_errno(errno));
}

FileDescriptor open_descriptor(const std::string& path, int flags) {
  FileDescriptor descriptor(
      ::open(path.c_str(), flags | O_CLOEXEC, 0666 & ~withheld_permissions()));
  if (!descriptor) fail("open", path);
  return descriptor;
}

/// Faulting small pages in takes several times as long as reading a cached file into them.
std::string zeroed_string(size_t size) {
  constexpr size_t kHugePage = size_t{2} << 20;
  std::string bytes;
  bytes.reserve(size);
  void* start = bytes.data();
  if (size_t room = size; std::align(kHugePage, kHugePage, start, room) != nullptr)
    ::madvise(start, room / kHugePage * kHugePage, MADV_HUGEPAGE);
  bytes.resize(size);
  return bytes;
}

/// Marks a file as having a writer. It locks a byte past any content, since on SMB a lock also
/// keeps readers out.
struct flock writers_lock() {
  return {
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = off_t{1} << 62, .l_len = 1, .l_pid = 0};
}

bool has_writer(const std::string& path) {
  const FileDescriptor file = open_descriptor(path, O_RDONLY);
  struct flock lock = writers_lock();
  return ::fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

class LocalFile final : public WritableFile {
 public:
  using Mode = FileSystem::Mode;

  LocalFile(const std::string& path, Mode mode)
      : path_(path),
        descriptor_(open_descriptor(path, O_WRONLY | O_CREAT |
                                              (mode == Mode::kAppend ? O_APPEND : 0) |
                                              (mode == Mode::kTruncate ? O_TRUNC : 0))) {
    if (mode != Mode::kContinue) return;
    if (::lseek(descriptor_.get(), 0, SEEK_END) < 0) fail("open", path);
    const struct flock lock = writers_lock();
    ::fcntl(descriptor_.get(), F_OFD_SETLK, &lock);  // Storage without locks is still written.
  }

  void append(std::string_view bytes) override {
    while (!bytes.empty()) {
      const ssize_t written = ::write(descriptor_.get(), bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) fail("write", path_);
      if (written > 0) bytes.remove_prefix(written);
    }
  }

  void sync() override {
    if (::fsync(descriptor_.get()) != 0) fail("sync", path_);
  }

  // Network file systems may report a failed write only here.
  void close() override {
    if (::close(descriptor_.release()) != 0) fail("close", path_);
  }

 private:
  std::string path_;
  FileDescriptor descriptor_;
};

class LocalReadableFile final : public ReadableFile {
 public:
  explicit LocalReadableFile(const std::string& path)
      : path_(path), descriptor_(open_descriptor(path, O_RDONLY)) {
    struct stat info = {};
    if (::fstat(descriptor_.get(), &info) != 0) fail("read", path);
    size_ = info.st_size;
  }

  uint64_t size() const override { return size_; }

  size_t read(uint64_t offset, std::span<char> bytes) const override {
    return read_at(descriptor_, path_, static_cast<int64_t>(offset), bytes);
  }

  std::shared_ptr<const char> map() const override {
    void* start = ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor_.get(), 0);
    if (start == MAP_FAILED) fail("map", path_);
    ::madvise(start, size_, MADV_RANDOM);
    return {static_cast<char*>(start), [size = size_](char* first) { ::munmap(first, size); }};
  }

 private:
  std::string path_;
  FileDescriptor descriptor_;
  uint64_t size_ = 0;
};

class CopiedFile final : public ReadableFile {
 public:
  explicit CopiedFile(std::string content)
      : content_(std::make_shared<std::string>(std::move(content))) {}

  uint64_t size() const override { return content_->size(); }
  size_t read(uint64_t offset, std::span<char> bytes) const override {
    return content_->copy(bytes.data(), bytes.size(), std::min(offset, size()));
  }
  std::shared_ptr<const char> map() const override { return {content_, content_->data()}; }

 private:
  std::shared_ptr<const std::string> content_;
};

class LocalFileSystem final : public FileSystem {
 public:
  Kind kind(const std::string& path) override {
    struct stat info = {};
    if (::stat(path.c_str(), &info) == 0) {
      return S_ISDIR(info.st_mode) ? Kind::kDirectory : Kind::kFile;
    }
    if (errno != ENOENT && errno != ENOTDIR) fail("look up", path);
    return Kind::kMissing;
  }

  std::unique_ptr<ReadableFile> open_for_reading(const std::string& path) override {
    return std::make_unique<LocalReadableFile>(path);
  }

  uint64_t size(const std::string& path) override {
    // Only opening it makes an NFS client ask the server.
    const FileDescriptor file = open_descriptor(path, O_RDONLY);
    struct stat info = {};
    if (::fstat(file.get(), &info) != 0) fail("look up", path);
    return info.st_size;
  }

  std::string read(const std::string& path) override { return read_from(path, 0); }

  std::string read_from(const std::string& path, uint64_t offset) override {
    const FileDescriptor file = open_descriptor(path, O_RDONLY);
    struct stat info = {};
    if (::fstat(file.get(), &info) != 0) fail("read", path);
    const auto start = static_cast<off_t>(offset);
    if (start > 0 && ::lseek(file.get(), start, SEEK_SET) < 0) fail("read", path);
    // The size is only a hint: pipes and files in /proc report none.
    std::string bytes = zeroed_string(std::max<off_t>(info.st_size - start, 0) + 4096);
    size_t filled = 0;
    while (const ssize_t got = ::read(file.get(), &bytes[filled], bytes.size() - filled)) {
      if (got < 0 && errno != EINTR) fail("read", path);
      if (got > 0) filled += got;
      if (filled == bytes.size()) bytes.resize(2 * filled);
    }
    bytes.resize(filled);
    return bytes;
  }

  std::vector<std::string> list(const std::string& directory) override {
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir(directory.c_str()), ::closedir);
    if (!stream) fail("list", directory);
    std::vector<std::string> names;
    while (true) {
      errno = 0;
      const dirent* entry = ::readdir(stream.get());
      if (entry == nullptr) break;
      std::string name = &entry->d_name[0];
      if (name != "." && name != "..") names.push_back(std::move(name));
    }
    if (errno != 0) fail("list", directory);
    std::ranges::sort(names);
    return names;
  }

  std::unique_ptr<WritableFile> open(const std::string& path, Mode mode) override {
    return std::make_unique<LocalFile>(path, mode);
  }

  void truncate(const std::string& path, uint64_t size) override {
    struct stat info = {};
    if (::lstat(path.c_str(), &info) != 0) fail("look up", path);
    if (S_ISLNK(info.st_mode) || info.st_nlink > 1 || has_writer(path)) {
      FileSystem::truncate(path, size);
    } else if (std::cmp_greater(info.st_size, size)) {
      const FileDescriptor file = open_descriptor(path, O_WRONLY);
      if (::ftruncate(file.get(), static_cast<off_t>(size)) != 0) fail("truncate", path);
      if (::fsync(file.get()) != 0) fail("sync", path);
    }
  }

  void make_directory(const std::string& path) override {
    if (::mkdir(path.c_str(), 0777 & ~withheld_permissions()) == 0) return;
    if (errno != EEXIST || kind(path) != Kind::kDirectory) fail("create directory", path);
  }

  void rename(const std::string& from, const std::string& to) override {
    if (::rename(from.c_str(), to.c_str()) != 0) fail("rename " + from + " to", to);
  }

  bool remove(const std::string& path) override {
    if (::remove(path.c_str()) == 0) return true;
    if (errno != ENOTEMPTY && errno != EEXIST) fail("remove", path);
    return false;
  }

  void sync_directory(const std::string& path) override {
    const FileDescriptor directory = open_descriptor(path, O_RDONLY | O_DIRECTORY);
    // Some network file systems commit names at once, and refuse the call.
    if (::fsync(directory.get()) != 0 && errno != EINVAL) fail("sync", path);
  }
};

/// An NFS client checks a directory with the server whenever it is opened, and if it has changed,
/// forgets the names that it knew in it.
void refresh_directory(const std::string& path) {
  const FileDescriptor opened(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

}  // namespace

std::unique_ptr<ReadableFile> FileSystem::open_for_reading(const std::string& path) {
  return std::make_unique<CopiedFile>(read(path));
}

uint64_t FileSystem::size(const std::string& path) { return read(path).size(); }

std::string FileSystem::read_from(const std::string& path, uint64_t offset) {
  return read(path).erase(0, offset);
}

void FileSystem::truncate(const std::string& path, uint64_t size) {
  replace(path, read(path).substr(0, size));
}

void FileSystem::make_directories(const std::string& path) {
  if (const auto fault = fault_of_path(path)) throw InputError("{}", *fault);
  if (kind(path) == Kind::kDirectory) return;
  const std::string parent = parent_path(path);
  if (parent != path) make_directories(parent);
  make_directory(path);
  sync_directory(parent);
}

void FileSystem::remove_all(const std::string& path) {
  if (!exists(path) || remove(path)) return;
  for (const std::string& name : list(path)) remove_all(join_path(path, name));
  remove(path);
}

void FileSystem::write_synced(const std::string& path, std::string_view bytes) {
  const auto file = open(path, Mode::kTruncate);
  file->append(bytes);
  file->sync();
  file->close();
}

void FileSystem::replace(const std::string& path, std::string_view bytes) {
  // No user's file has such a name, and no reader of the folder takes it for the real file. It is
  // the same each time, so what a kill leaves is used up.
  const std::string draft =
      join_path(parent_path(path), fmt::format("{}{:016x}", kDraftPrefix, hash(base_name(path))));
  try {
    write_synced(draft, bytes);
  } catch (const RuntimeError& error) {
    throw RuntimeError("cannot replace {}: {}", path, error.what());
  }
  rename(draft, path);
  sync_directory(parent_path(path));
}

std::string join_path(std::string_view directory, std::string_view name) {
  std::string path(directory);
  if (!path.ends_with('/')) path += '/';
  return path.append(name);
}

std::string parent_path(std::string_view path) {
  path = without_trailing_slashes(path);
  const size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(without_trailing_slashes(path.substr(0, slash + 1)));
}

std::string base_name(std::string_view path) {
  path = without_trailing_slashes(path);
  return std::string(path.substr(path.rfind('/') + 1));
}

std::optional<std::string> fault_of_path(std::string_view path) {
  const std::string_view first = path.substr(0, path.find('/'));
  if (is_scheme(first)) {
    return fmt::format(
        "{} is a URL, and Lockstep uses only files and folders; {}", quote(path),
        ascii_lower(first) == "file:" ? "leave out file://" : "mount the storage, or use a copy");
  }
  std::error_code ignored;
  const bool is_for_shell = first != path && (first.starts_with('~') || first.starts_with('$')) &&
                            !std::filesystem::exists(first, ignored);
  if (first == "~" || is_for_shell) {
    return fmt::format("{} begins with {}, which no shell has expanded; write the path in full",
                       quote(path), first);
  }
  return std::nullopt;
}

std::string resolved(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path whole = fs::absolute(path, error);
  const fs::path real = fs::weakly_canonical(whole, error);
  const fs::path& best = error ? whole : real;
  return best.has_filename() ? best : best.parent_path();
}

FileSystem::Kind NfsTolerantFileSystem::kind(const std::string& path) {
  if (const Kind found = files_.kind(path); found != Kind::kMissing) return found;
  // The name that is remembered as missing may be any on the way.
  const std::string parent = parent_path(path);
  if (parent == path || kind(parent) != Kind::kDirectory) return Kind::kMissing;
  refresh_(parent);
  return files_.kind(path);
}

/// Lets the next call find `path`, if it is there.
void NfsTolerantFileSystem::look_up(const std::string& path) {
  try {
    kind(path);
  } catch (const RuntimeError&) {
    return;  // That call meets the same fault, and names it better.
  }
}

std::string NfsTolerantFileSystem::read(const std::string& path) {
  look_up(path);
  return files_.read(path);
}

std::vector<std::string> NfsTolerantFileSystem::list(const std::string& directory) {
  look_up(directory);
  std::vector<std::string> names = files_.list(directory);
  std::erase_if(names, is_removed_file);
  return names;
}

std::unique_ptr<WritableFile> NfsTolerantFileSystem::open(const std::string& path, Mode mode) {
  look_up(parent_path(path));
  return files_.open(path, mode);
}

void NfsTolerantFileSystem::make_directory(const std::string& path) {
  look_up(path);
  files_.make_directory(path);
}

void NfsTolerantFileSystem::rename(const std::string& from, const std::string& to) {
  look_up(from);
  look_up(parent_path(to));
  files_.rename(from, to);
}

bool NfsTolerantFileSystem::remove(const std::string& path) {
  look_up(path);
  if (files_.remove(path)) return true;
  // A host that died leaves its removed files for good, so they are tried as well.
  bool is_emptier = false;
  for (const std::string& name : files_.list(path)) {
    if (!is_removed_file(name)) continue;
    try {
      is_emptier |= files_.remove(join_path(path, name));
    } catch (const RuntimeError&) {
      continue;  // It is still open, or has just gone by itself.
    }
  }
  return is_emptier && files_.remove(path);
}

void NfsTolerantFileSystem::sync_directory(const std::string& path) {
  look_up(path);
  files_.sync_directory(path);
}

uint64_t NfsTolerantFileSystem::size(const std::string& path) {
  look_up(path);
  return files_.size(path);
}

std::unique_ptr<ReadableFile> NfsTolerantFileSystem::open_for_reading(const std::string& path) {
  look_up(path);
  return files_.open_for_reading(path);
}

std::string NfsTolerantFileSystem::read_from(const std::string& path, uint64_t offset) {
  look_up(path);
  return files_.read_from(path, offset);
}

void NfsTolerantFileSystem::truncate(const std::string& path, uint64_t size) {
  look_up(path);
  files_.truncate(path, size);
}

FileSystem& local_file_system() {
  static LocalFileSystem bare;
  static NfsTolerantFileSystem instance(bare, refresh_directory);
  return instance;
}

}  // namespace lockstep
