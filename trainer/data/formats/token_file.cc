#include "trainer/data/formats/token_file.h"

#include <fcntl.h>
#include <utf8proc.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <set>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"

namespace lockstep::data {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kSampleBytes = size_t{1} << 14;
constexpr int64_t kHeaderBytes = 1024;

struct HeaderKind {
  int32_t magic;
  int32_t version;
  int token_bytes;
};
constexpr HeaderKind kHeaderKinds[] = {{20240520, 1, 2}, {20240801, 7, 4}};

FileDescriptor open_regular_file(const std::string& path) {
  if (std::error_code ignored; path == "-" || !std::filesystem::is_regular_file(path, ignored)) {
    throw InputError("{} is not a regular file, which TOKENS must be to be read in place",
                     path == "-" ? "stdin" : path);
  }
  FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw InputError("cannot open {}: {}", path, describe_errno(errno));
  return file;
}

std::string start_of(const FileDescriptor& file, const std::string& path) {
  std::string start(kSampleBytes, '\0');
  start.resize(read_at(file, path, 0, start));
  return start;
}

/// Of a file's ids, many are so small that their high byte is a control character.
bool is_plain_text(std::string_view start) {
  const auto is_control = [](unsigned char c) { return c < ' ' && (c < '\t' || c > '\r'); };
  if (start.empty() || std::ranges::any_of(start, is_control)) return false;
  size_t faults = 0;
  for (size_t at = 0; at < start.size();) {
    utf8proc_int32_t character = 0;
    const auto length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(&start[at]),
                                         std::ssize(start.substr(at)), &character);
    faults += length < 0 ? 1 : 0;
    at += length < 0 ? 1 : length;
  }
  return 10 * faults <= start.size();  // A few are accents in another encoding.
}

bool is_gzip_name(const std::string& path) { return ascii_lower(path).ends_with(".gz"); }

/// The signatures of zstd and Parquet, which are too long for ids to make by chance.
bool starts_as_zstd(std::string_view start) { return start.starts_with("\x28\xB5\x2F\xFD"); }
bool starts_as_parquet(std::string_view start) { return start.starts_with("PAR1\x15"); }

/// The halves of each number of two `Half`s.
template <class Half>
struct Halves {
  explicit Halves(std::string_view bytes) : count(bytes.size() / (2 * sizeof(Half))) {
    for (size_t i = 0; i < count; ++i) {
      lows.insert(load<Half>(bytes, 2 * i));
      largest_high = std::max<uint64_t>(largest_high, load<Half>(bytes, 2 * i + 1));
    }
  }

  bool are_telling() const { return count >= 32 && lows.size() >= 4; }
  /// Whether the high halves are as small as ids below 2^18 have them, and the low ones are not.
  bool make_whole_ids() const {
    return are_telling() && (largest_high == 0 || (largest_high < 4 && *lows.rbegin() > 255));
  }
  /// Whether the two halves have about the same range, and more than that.
  bool are_ids_themselves() const {
    return are_telling() && largest_high >= 4 && *lows.rbegin() <= 16 * largest_high;
  }

  size_t count;
  std::set<Half> lows;
  uint64_t largest_high = 0;
};

}  // namespace

bool looks_like_text(const std::string& path) {
  if (is_gzip_name(path)) return true;
  const std::string start = start_of(open_regular_file(path), path);
  return starts_as_zstd(start) || starts_as_parquet(start) || is_plain_text(start);
}

TokenFile::TokenFile(std::string path, const config::Data& settings, bool stays_open)
    : path_(std::move(path)),
      file_(open_regular_file(path_)),
      stamp_(FileStamp::of(file_.get()).value_or(FileStamp())),
      token_bytes_(settings.has_token_bytes() ? settings.token_bytes() : 2) {
  const std::string start = start_of(file_, path_);
  read_header(start, settings);
  if (header_bytes_ == 0) {
    check_flat(start);
    size_ = static_cast<int64_t>(stamp_.size) / token_bytes_;
  }
  if (!stays_open) file_ = FileDescriptor();
}

void TokenFile::read_header(std::string_view start, const config::Data& settings) {
  const int32_t magic = start.size() < sizeof(int32_t) ? 0 : load<int32_t>(start);
  const auto* kind = std::ranges::find(kHeaderKinds, magic, &HeaderKind::magic);
  if (kind == std::end(kHeaderKinds)) return;
  if (std::ssize(start) < kHeaderBytes) {
    throw InputError("{} is cut off at byte {}, within its header", path_, start.size());
  }
  if (const auto version = load<int32_t>(start, 1); version != kind->version) {
    throw InputError(
        "{} has version {} in its header, and only {} is known for the magic number {}", path_,
        version, kind->version, magic);
  }
  if (settings.has_token_bytes() && settings.token_bytes() != kind->token_bytes) {
    throw InputError("{} has ids of {} bytes by its header, and data.token_bytes is {}", path_,
                     kind->token_bytes, settings.token_bytes());
  }
  header_bytes_ = kHeaderBytes;
  token_bytes_ = kind->token_bytes;
  size_ = load<uint32_t>(start, 2);
  const int64_t end = header_bytes_ + size_ * token_bytes_;
  if (std::cmp_equal(end, stamp_.size)) return;
  throw InputError("{} {} at byte {}, and the {} tokens that its header counts end at byte {}",
                   path_, std::cmp_greater(end, stamp_.size) ? "is cut off" : "ends", stamp_.size,
                   size_, end);
}

void TokenFile::check_flat(std::string_view start) const {
  const auto refuse_if = [&](bool is_wrong, std::string_view cause) {
    if (is_wrong) throw InputError("{} {}", path_, cause);
  };
  refuse_if(is_plain_text(start), "holds text, not token ids; read it with data.format=TEXT");
  refuse_if(start.starts_with("\x1F\x8B") && is_gzip_name(path_),
            "is packed with gzip; unpack it, since TOKENS are read in place");
  refuse_if(starts_as_zstd(start),
            "is packed with zstd; unpack it, since TOKENS are read in place");
  refuse_if(starts_as_parquet(start), "is a Parquet file; write the ids with NumPy's `tofile`");
  refuse_if(start.starts_with("\x93NUMPY"), "has NumPy's header; write the array with `tofile`");
  refuse_if(start.starts_with("PK\x03\x04"),
            "is a zip archive, as torch.save makes; write the ids with NumPy's `tofile`");
  refuse_if(Halves<uint32_t>(start).make_whole_ids(),
            "seems to hold numbers of 8 bytes; write them as uint16 or uint32");
  if (token_bytes_ == 2) {
    refuse_if(Halves<uint16_t>(start).make_whole_ids(),
              "seems to hold numbers of 4 bytes, since every second one of 2 bytes is about 0; set "
              "data.token_bytes to 4");
  } else {
    refuse_if(Halves<uint16_t>(start).are_ids_themselves(),
              "seems to hold numbers of 2 bytes, since those of 4 are huge; set data.token_bytes "
              "to 2");
  }
  refuse_if(stamp_.size % token_bytes_ != 0,
            fmt::format("is cut off at byte {}, within an id of {} bytes (data.token_bytes)",
                        stamp_.size, token_bytes_));
}

std::string TokenFile::place_of(int64_t token) const {
  return fmt::format("{}, token {} (byte {})", path_, token, header_bytes_ + token * token_bytes_);
}

void TokenFile::read_numbers(int64_t first, std::span<uint32_t> numbers) const {
  const FileDescriptor reopened(file_ ? -1 : ::open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  const FileDescriptor& file = file_ ? file_ : reopened;
  if (!file) throw RuntimeError("cannot open {} again: {}", path_, describe_errno(errno));
  std::string bytes(numbers.size() * token_bytes_, '\0');
  const size_t got = read_at(file, path_, header_bytes_ + first * token_bytes_, bytes);
  // A write sets the mtime before it changes a byte. A file that is renamed over or deleted only
  // gets a new ctime, and stays whole for us.
  const FileStamp now = FileStamp::of(file.get()).value_or(FileStamp());
  if (got < bytes.size() || now.inode != stamp_.inode || now.size != stamp_.size ||
      now.modified != stamp_.modified) {
    throw RuntimeError("{}: the file has {} while in use", place_of(first),
                       now.size < stamp_.size ? "shrunk" : "changed");
  }
  if (token_bytes_ == 2) {
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = load<uint16_t>(bytes, i);
  } else {
    std::ranges::copy(bytes, reinterpret_cast<char*>(numbers.data()));
  }
}

void TokenFile::read(int64_t first, std::span<int32_t> ids, int32_t id_count) const {
  const std::span numbers(reinterpret_cast<uint32_t*>(ids.data()), ids.size());
  read_numbers(first, numbers);
  const auto beyond = std::ranges::find_if(
      numbers, [&](uint32_t number) { return std::cmp_greater_equal(number, id_count); });
  if (beyond == numbers.end()) return;
  check_ids({.largest = *beyond, .largest_at = first + (beyond - numbers.begin())}, id_count);
}

TokenFacts TokenFile::survey(const std::function<void()>& on_progress) const {
  constexpr int64_t kChunkTokens = 1 << 16;
  TokenFacts facts;
  Hasher hasher;
  std::vector<uint32_t> numbers;
  Stopwatch since_shown;
  for (int64_t first = 0; first < size_; first += kChunkTokens) {
    numbers.resize(std::min(kChunkTokens, size_ - first));
    read_numbers(first, numbers);
    hasher.add(bytes_of(numbers));
    uint32_t largest = 0;
    for (const uint32_t number : numbers) largest = std::max(largest, number);
    if (std::cmp_greater(largest, facts.largest)) {
      facts.largest = largest;
      facts.largest_at = first + (std::ranges::find(numbers, largest) - numbers.begin());
    }
    if (since_shown.seconds() < 0.1) continue;
    on_progress();
    since_shown = {};
  }
  on_progress();
  facts.hash = hasher.digest();
  return facts;
}

void TokenFile::check_ids(const TokenFacts& facts, int32_t id_count) const {
  if (facts.largest < id_count) return;
  throw InputError(
      "{}: the id {} is beyond the model's {} ids; check the tokenizer that made the file, "
      "`vocabulary_size` and data.token_bytes",
      place_of(facts.largest_at), facts.largest, id_count);
}

TokenStream::TokenStream(const std::vector<std::string>& parts, const config::Data& settings) {
  constexpr size_t kMostOpen = 256;  // A process may have only 1,024 files open.
  for (const std::string& part : parts) {
    parts_.emplace_back(part, settings, parts_.size() < kMostOpen);
    starts_.push_back(starts_.back() + parts_.back().size());
  }
}

size_t TokenStream::part_of(int64_t token) const {
  return std::ranges::upper_bound(starts_, token) - starts_.begin() - 1;
}

std::string TokenStream::place_of(int64_t token) const {
  const size_t part = part_of(token);
  return parts_.at(part).place_of(token - starts_[part]);
}

void TokenStream::read(int64_t first, std::span<int32_t> ids, int32_t id_count) const {
  while (!ids.empty()) {
    const size_t part = part_of(first);
    const int64_t count = std::min(std::ssize(ids), starts_.at(part + 1) - first);
    parts_[part].read(first - starts_[part], ids.first(count), id_count);
    ids = ids.subspan(count);
    first += count;
  }
}

}  // namespace lockstep::data
