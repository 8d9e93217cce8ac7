#include "trainer/data/formats/byte_reader.h"

#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <filesystem>

#include "base/local_files.h"
#include "trainer/data/formats/zstd_stream.h"

namespace lockstep::data {
namespace {

constexpr size_t kChunkBytes = 1 << 16;

/// Takes no byte from a file, socket or pipe, since gzread has to see them all.
char peek_byte(int file) {
  char byte = 0;
  int ends[2];
  if (::pread(file, &byte, 1, ::lseek(file, 0, SEEK_CUR)) >= 0 ||
      ::recv(file, &byte, 1, MSG_PEEK) >= 0 || ::pipe2(ends, O_CLOEXEC) != 0) {
    return byte;
  }
  const FileDescriptor copy(ends[0]);
  const FileDescriptor inlet(ends[1]);
  return ::tee(file, inlet.get(), 1, 0) == 1 && ::read(copy.get(), &byte, 1) == 1 ? byte : '\0';
}

}  // namespace

std::optional<FileStamp> FileStamp::of(int descriptor) {
  struct stat info = {};
  if (::fstat(descriptor, &info) != 0 || (!S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode))) {
    return std::nullopt;
  }
  const auto since_epoch = [](timespec time) {
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  return FileStamp{info.st_ino, static_cast<uint64_t>(info.st_size), since_epoch(info.st_mtim),
                   since_epoch(info.st_ctim)};
}

std::optional<FileStamp> FileStamp::of(const std::string& path) {
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  return file ? of(file.get()) : std::nullopt;
}

std::vector<std::string> part_files(const std::string& path) {
  std::error_code error;
  if (path == "-" || std::filesystem::exists(path, error)) return {path};
  if (path.find_first_of("*?[{") == std::string::npos) {
    throw InputError("cannot open {}: {}", path, describe_errno(error ? error.value() : ENOENT));
  }
  glob_t matches{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&matches, globfree);
  ::glob(path.c_str(), GLOB_BRACE | GLOB_MARK | GLOB_NOSORT, nullptr, &matches);
  std::vector<std::string> files(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  std::erase_if(files, [](const std::string& file) { return file.ends_with('/'); });
  if (files.empty()) throw InputError("no file matches {}", path);
  // By bytes, so that the order of the rows does not depend on the locale.
  std::ranges::sort(files);
  files.erase(std::ranges::unique(files).begin(), files.end());
  return files;
}

ByteReader::ByteReader(const std::string& path)
    : name_(path == "-" ? "stdin" : path), gzip_(nullptr, gzclose), buffer_(kChunkBytes, '\0') {
  file_ = FileDescriptor(path == "-" ? ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                     : ::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file_) throw InputError("cannot open {}: {}", name_, describe_errno(errno));
  stamp_ = FileStamp::of(file_.get());
  const char first = peek_byte(file_.get());
  if (ZstdStream::may_start_with({&first, 1})) look_for_zstd();
  // If the rest of gzip's signature does not follow, gzread passes the bytes through.
  if (first != '\x1F') return;
  gzip_.reset(gzdopen(::fcntl(file_.get(), F_DUPFD_CLOEXEC, 0), "rb"));
  if (!gzip_) throw RuntimeError("cannot read {}: {}", name_, describe_errno(errno));
  gzbuffer(gzip_.get(), kChunkBytes / 2);  // It then unpacks straight into `buffer_`.
}

ByteReader::~ByteReader() = default;

void ByteReader::look_for_zstd() {
  // A line's end is in no signature, so this never waits for more than a row.
  const auto fits = [&] { return ZstdStream::may_start_with({buffer_.data(), held_}); };
  for (size_t got = 1; got > 0 && held_ < ZstdStream::kSignatureBytes && (held_ == 0 || fits());) {
    got = read_stored(held_);
    held_ += got;
  }
  if (held_ < ZstdStream::kSignatureBytes || !fits()) return;
  zstd_ = std::make_unique<ZstdStream>();
  zstd_->feed({buffer_.data(), std::exchange(held_, 0)});
}

size_t ByteReader::read_stored(size_t offset) {
  const ssize_t got =
      TEMP_FAILURE_RETRY(::read(file_.get(), buffer_.data() + offset, kChunkBytes - offset));
  if (got < 0 && errno == EISDIR) {
    throw InputError("{0} is a directory; to read the files in it, write {0}/*", name_);
  }
  if (got < 0) throw RuntimeError("cannot read {}: {}", name_, describe_errno(errno));
  return got;
}

size_t ByteReader::read_zstd() {
  while (!zstd_->has_failed()) {
    if (zstd_->is_hungry()) {
      const size_t got = read_stored();
      if (got == 0) break;
      zstd_->feed({buffer_.data(), got});
    }
    if (const size_t unpacked = zstd_->unpack(buffer_); unpacked > 0) return unpacked;
    give_way_to_stop_signal();
  }
  return 0;
}

std::string_view ByteReader::next() {
  note_work_or_stop();
  if (at_end_) return {};
  if (stamp_) {
    position_ = gzip_ ? gzoffset(gzip_.get()) : ::lseek(file_.get(), 0, SEEK_CUR);
    position_ -= zstd_ ? zstd_->backlog() : held_;
  }
  size_t got = std::exchange(held_, 0);
  if (gzip_) {
    got = std::max(gzread(gzip_.get(), buffer_.data(), kChunkBytes), 0);
  } else if (got == 0) {
    got = zstd_ ? read_zstd() : read_stored();
  }
  check_unchanged();
  at_end_ = got == 0;
  return {buffer_.data(), got};
}

void ByteReader::check_unchanged() const {
  // A file that is renamed over or deleted gets a new ctime, and stays whole for us.
  const std::optional<FileStamp> now = FileStamp::of(file_.get());
  if (stamp_ && (!now || now->size != stamp_->size || now->modified != stamp_->modified)) {
    throw RuntimeError("{} changed while it was being read", name_);
  }
}

std::string_view ByteReader::damage() const {
  if (zstd_) return zstd_->damage();
  return is_gzip_damaged() ? "the gzip data is damaged or cut short" : "";
}

bool ByteReader::is_gzip_damaged() const {
  if (!gzip_ || gzdirect(gzip_.get()) != 0) return false;
  int error = Z_OK;
  gzerror(gzip_.get(), &error);
  // gzread ends quietly at bytes that start no member. Then some are left unread, or the last four
  // are not the unpacked size of a member.
  uint32_t last_size = 0;
  if (stamp_ && ::pread(file_.get(), &last_size, 4, off_t(stamp_->size) - 4) != 4) return true;
  char more = 0;
  return error != Z_OK || le32toh(last_size) > gztell(gzip_.get()) ||
         ::read(file_.get(), &more, 1) > 0;
}

bool ByteReader::has_paused() const {
  constexpr int kMilliseconds = 100;
  pollfd input = {.fd = file_.get(), .events = POLLIN};
  return !gzip_ && (!zstd_ || zstd_->is_hungry()) && ::poll(&input, 1, kMilliseconds) == 0;
}

void ByteReader::seek_ahead(uint64_t position) {
  position += -position % sizeof(char32_t);  // Not into the middle of a unit of UTF-16 or UTF-32.
  const auto target = static_cast<off_t>(position);
  if (!is_packed() && target > ::lseek(file_.get(), 0, SEEK_CUR))
    ::lseek(file_.get(), target, SEEK_SET);
}

}  // namespace lockstep::data
