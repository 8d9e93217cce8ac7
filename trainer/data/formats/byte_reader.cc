#include "trainer/data/formats/byte_reader.h"

#include <fcntl.h>
#define ZLIB_CONST
#include <zlib.h>

#include <cerrno>

#include "base/error.h"
#include "trainer/data/formats/interruption.h"

namespace lockstep::data {
namespace {

constexpr size_t kChunkBytes = 1 << 16;
constexpr std::string_view kGzipSignature = "\x1F\x8B";

}  // namespace

ByteReader::ByteReader(const std::string& path)
    : name_(path == "-" ? "stdin" : path), stored_(kChunkBytes, '\0') {
  file_ = FileDescriptor(path == "-" ? ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                     : ::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file_) throw InputError("cannot open {}: {}", name_, describe_errno(errno));
  stamp_ = FileStamp::of(file_.get());
  while (sniffed_ < kGzipSignature.size() && !at_end_) sniffed_ += read_into(stored_, sniffed_);
  if (!stored_.starts_with(kGzipSignature)) return;

  unpacked_.resize(kChunkBytes);
  gzip_ = std::make_unique<z_stream>();
  constexpr int kExpectGzip = 16;
  if (inflateInit2(gzip_.get(), MAX_WBITS + kExpectGzip) != Z_OK) throw std::bad_alloc();
}

ByteReader::~ByteReader() {
  if (gzip_) inflateEnd(gzip_.get());
}

std::string_view ByteReader::next() {
  note_work_or_stop();
  position_ = file_offset_ - sniffed_ - (gzip_ ? gzip_->avail_in : 0);
  return gzip_ ? next_unpacked() : next_stored();
}

void ByteReader::seek_ahead(uint64_t position) {
  position += -position % sizeof(char32_t);  // Not into the middle of a unit of UTF-16 or UTF-32.
  if (gzip_ || position <= file_offset_) return;
  if (::lseek(file_.get(), static_cast<off_t>(position), SEEK_SET) < 0) return;
  file_offset_ = position;
  sniffed_ = 0;
}

void ByteReader::check_unchanged() const {
  if (!stamp_) return;
  // A file that is renamed over or deleted gets a new ctime, and stays whole for us.
  const std::optional<FileStamp> now = FileStamp::of(file_.get());
  if (now && now->size == stamp_->size && now->modified == stamp_->modified) return;
  throw RuntimeError("{} changed while it was being read", name_);
}

size_t ByteReader::read_into(std::string& buffer, size_t offset) {
  while (!at_end_) {
    const ssize_t got = ::read(file_.get(), &buffer[offset], buffer.size() - offset);
    if (got >= 0) check_unchanged();
    if (got > 0) {
      file_offset_ += got;
      return got;
    }
    if (got == 0) {
      at_end_ = true;
    } else if (errno == EISDIR) {
      throw InputError("{0} is a directory; to read the files in it, write {0}/*", name_);
    } else if (errno != EINTR) {
      throw RuntimeError("cannot read {}: {}", name_, describe_errno(errno));
    }
  }
  return 0;
}

std::string_view ByteReader::next_stored() {
  return {stored_.data(), sniffed_ > 0 ? std::exchange(sniffed_, 0) : read_into(stored_, 0)};
}

std::string_view ByteReader::next_unpacked() {
  z_stream& stream = *gzip_;
  while (!damaged_) {
    if (inside_member_) {
      stream.next_out = reinterpret_cast<Bytef*>(unpacked_.data());
      stream.avail_out = unpacked_.size();
      const int status = inflate(&stream, Z_SYNC_FLUSH);
      damaged_ = status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR;
      inside_member_ = status != Z_STREAM_END;
      const size_t size = unpacked_.size() - stream.avail_out;
      if (size > 0 || damaged_) return {unpacked_.data(), size};
    }
    if (stream.avail_in == 0) {
      const std::string_view more = next_stored();
      if (more.empty()) {
        damaged_ = inside_member_;
        break;
      }
      stream.next_in = reinterpret_cast<const Bytef*>(more.data());
      stream.avail_in = more.size();
    }
    // `cat a.gz b.gz` is one gzip file of two members.
    if (!std::exchange(inside_member_, true)) inflateReset(&stream);
  }
  return {};
}

}  // namespace lockstep::data
