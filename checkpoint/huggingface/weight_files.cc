#include "checkpoint/huggingface/weight_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <set>

#include "base/bytes.h"
#include "base/file_system.h"
#include "base/local_files.h"
#include "base/text.h"
#include "checkpoint/huggingface/folder.h"
#include "checkpoint/huggingface/json.h"

namespace lockstep::huggingface {
namespace {

/// The format's own limit.
constexpr uint64_t kMostHeaderBytes = 100'000'000;
constexpr uint32_t kExponentBits = 0x7F80'0000;

float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

/// No step has a subnormal float, so the result does not depend on whether those are flushed.
float from_f16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7FFFU;
  uint32_t wide = (magnitude << 13) + ((127U - 15U) << 23);
  if (magnitude < 0x0400) wide = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  if (magnitude >= 0x7C00) wide |= kExponentBits;
  return std::bit_cast<float>(wide | ((bits & 0x8000U) << 16));
}

bool are_finite(std::span<const float> values) {
  uint32_t faults = 0;
  for (const float value : values) {
    faults |= (std::bit_cast<uint32_t>(value) & kExponentBits) == kExponentBits ? 1 : 0;
  }
  return faults == 0;
}

template <class T>
std::span<char> chars_of(std::span<T> values) {
  return {reinterpret_cast<char*>(values.data()), values.size_bytes()};
}

InputError lack_of_weights(const std::string& folder) {
  for (const std::string& name : local_file_system().list(folder)) {
    if (name.starts_with("model-") && name.ends_with(".safetensors")) {
      return InputError("{} has the shard {}, but no {}; download that too", folder, name,
                        kIndexFile);
    }
    if (name.starts_with("pytorch_model") && name.ends_with(".bin")) {
      return InputError(
          "{} has its weights only in {}, a pickle. Lockstep never reads those, since they can run "
          "code. Download {} if the model has one; or, if you trust it, load it in `transformers` "
          "and call `save_pretrained`, which writes one",
          folder, name, kWeightsFile);
    }
  }
  return InputError("{} has neither {} nor {}; its download may not have finished", folder,
                    kWeightsFile, kIndexFile);
}

}  // namespace

WeightFile::WeightFile(std::string path) : path_(std::move(path)) {
  open();
  read_header();
}

void WeightFile::open() {
  file_ = FileDescriptor(::open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat info = {};
  if (!file_ || ::fstat(file_.get(), &info) != 0)
    throw InputError("cannot read {}: {}", path_, describe_errno(errno));
  size_ = info.st_size;
  if (size_ < sizeof(uint64_t)) {
    throw InputError("{} is cut off: it has {}. Download it again", path_,
                     counted(info.st_size, "byte"));
  }
}

void WeightFile::read_header() {
  std::string header(std::min<size_t>(size_, 64), '\0');
  copy(0, header);
  refuse_placeholder(path_, header);
  const auto length = load<uint64_t>(header);
  if (length > kMostHeaderBytes) throw InputError("{} is not a safetensors file", path_);
  data_offset_ = sizeof(length) + length;
  if (data_offset_ > size_) {
    throw InputError("{} is cut off: it ends inside its header. Download it again", path_);
  }
  header.resize(length);
  copy(sizeof(length), header);
  places_ = checkpoint::decode_safetensors_header(header, path_);
  size_t end = 0;
  for (const auto& [name, place] : places_) end = std::max(end, place.end);
  if (end > size_ - data_offset_) {
    throw InputError("{} is cut off: it has {} of {} bytes. Download it again", path_, size_,
                     data_offset_ + end);
  }
}

void WeightFile::copy(size_t offset, std::span<char> bytes) const {
  if (read_at(file_, path_, static_cast<int64_t>(offset), bytes) == bytes.size()) return;
  throw InputError("{} was cut short while it was being read", path_);
}

void WeightFile::check(const std::string& name, const std::vector<int64_t>& shape) const {
  const checkpoint::Place& place = places_.at(name);
  if (place.dtype != "F32" && place.dtype != "F16" && place.dtype != "BF16") {
    throw InputError("{} has {} as {}, and Lockstep reads only F32, F16 and BF16", path_,
                     quote(name), quote(place.dtype));
  }
  if (place.shape != shape) {
    throw InputError("{} has {} in the shape {}, but by its {} the model needs {}", path_,
                     quote(name), format_shape(place.shape), kConfigFile, format_shape(shape));
  }
  const DType of_that_size = place.dtype == "F32" ? DType::kF32 : DType::kBf16;
  if (checkpoint::byte_size(of_that_size, shape) != place.end - place.begin) {
    throw InputError("{} is damaged: the bytes of {} do not fit its shape", path_, quote(name));
  }
}

void WeightFile::read(const std::string& name, size_t first, std::span<float> values) const {
  const checkpoint::Place& place = places_.at(name);
  const size_t element = place.dtype == "F32" ? sizeof(float) : sizeof(uint16_t);
  const size_t offset = data_offset_ + place.begin + first * element;
  if (element == sizeof(float)) {
    copy(offset, chars_of(values));
  } else {
    const bool is_f16 = place.dtype == "F16";
    std::array<uint16_t, 32768> narrow;
    for (size_t done = 0; done < values.size(); done += narrow.size()) {
      const auto piece = std::span(narrow).first(std::min(narrow.size(), values.size() - done));
      copy(offset + done * element, chars_of(piece));
      if (is_f16) {
        std::ranges::transform(piece, &values[done], [](auto bits) { return from_f16(bits); });
      } else {
        std::ranges::transform(piece, &values[done], [](auto bits) { return from_bf16(bits); });
      }
    }
  }
  if (!are_finite(values)) {
    throw InputError("{} has a value that is not finite in {}", path_, quote(name));
  }
}

std::vector<std::string> parse_shard_names(std::string_view index, const std::string& path) {
  const Json parsed = parse_object(index, path);
  const Json& shards = member(parsed, "weight_map");
  if (!shards.is_object() || shards.empty()) throw InputError("{} has no \"weight_map\"", path);
  std::set<std::string> names;
  for (const Json& shard : shards) {
    const std::string name = shard.is_string() ? shard.get<std::string>() : "";
    if (!name.ends_with(".safetensors") || name.find('/') != std::string::npos ||
        name.find('\0') != std::string::npos) {
      throw InputError("{} lists {}, which is no name of a safetensors file beside it", path,
                       brief(shard));
    }
    names.insert(name);
  }
  return {names.begin(), names.end()};
}

WeightFiles::WeightFiles(const std::string& folder) : path_(join_path(folder, kWeightsFile)) {
  if (has_file(folder, kWeightsFile)) {
    files_.emplace_back(path_);
    return;
  }
  if (!has_file(folder, kIndexFile)) throw lack_of_weights(folder);
  path_ = join_path(folder, kIndexFile);
  for (const std::string& name : parse_shard_names(read_text(path_), path_)) {
    if (!has_file(folder, name)) {
      throw InputError("{} is missing, though {} lists it. Download it again",
                       join_path(folder, name), kIndexFile);
    }
    files_.emplace_back(join_path(folder, name));
  }
}

const WeightFile* WeightFiles::file_with(const std::string& name) const {
  const auto found = std::ranges::find_if(
      files_, [&](const WeightFile& file) { return file.places().contains(name); });
  return found == files_.end() ? nullptr : &*found;
}

}  // namespace lockstep::huggingface
