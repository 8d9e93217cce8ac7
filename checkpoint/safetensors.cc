#include "checkpoint/safetensors.h"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/text.h"

namespace lockstep::checkpoint {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

using Json = nlohmann::ordered_json;
using ByteRange = std::pair<size_t, size_t>;

/// The library would cast 1.5 and 1e300 to integers.
std::vector<int64_t> counts_in(const Json& list) {
  std::vector<int64_t> counts;
  for (const Json& item : list.get_ref<const Json::array_t&>()) {
    if (!item.is_number_unsigned() || item.get<uint64_t>() > INT64_MAX) {
      throw DamagedError("its header has {} where a count belongs", quote(item.dump()));
    }
    counts.push_back(item.get<int64_t>());
  }
  return counts;
}

DamagedError misfit(const std::string& name) {
  return DamagedError("the bytes of {} do not fit its shape or the file", quote(name));
}

Places decode_places(std::string_view header) {
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > 4) throw DamagedError("its header is nested too deeply");
    return true;
  };
  const Json parsed = Json::parse(header, limit_depth);
  Places places;
  for (const auto& [name, fields] : parsed.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") continue;
    const std::vector<int64_t> offsets = counts_in(fields.at("data_offsets"));
    if (offsets.size() != 2) throw DamagedError("{} does not have two offsets", quote(name));
    const auto [begin, end] = ByteRange(offsets[0], offsets[1]);
    if (begin > end) throw misfit(name);
    std::vector<int64_t> shape = counts_in(fields.at("shape"));
    places[name] = {fields.at("dtype").get<std::string>(), std::move(shape), begin, end};
  }
  return places;
}

/// `read(offset, size)` gives bytes of a file of `file_size`. The places are in that file.
template <class Read>
Places checked_places(size_t file_size, const Read& read) {
  const uint64_t length = file_size < 8 ? 0 : load<uint64_t>(read(0, 8));
  if (file_size < 8 || length > file_size - 8) throw DamagedError("it ends inside its header");
  const size_t data_size = file_size - 8 - length;
  Places places = decode_places(read(8, length));
  std::vector<ByteRange> ranges;
  for (auto& [name, place] : places) {
    const auto dtype = parse_dtype(place.dtype);
    if (!dtype) throw DamagedError("{} has an unknown dtype", quote(name));
    const size_t size = place.end - place.begin;
    if (place.end > data_size || byte_size(*dtype, place.shape) != size) throw misfit(name);
    ranges.emplace_back(place.begin, place.end);
    place.begin += 8 + length;
    place.end += 8 + length;
  }
  std::ranges::sort(ranges);
  size_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin != covered) throw DamagedError("its tensors overlap or leave a hole");
    covered = end;
  }
  if (covered != data_size) throw DamagedError("it has bytes after the last tensor");
  return places;
}

template <class Decode>
auto naming_file(const std::string& path, const Decode& decode) {
  try {
    return decode();
  } catch (const DamagedError& error) {
    throw DamagedError("{} is not a safetensors file: {}", path, error.what());
  } catch (const Json::exception&) {
    throw DamagedError("{} is not a safetensors file: its header is malformed", path);
  }
}

}  // namespace

std::optional<size_t> byte_size(DType dtype, const std::vector<int64_t>& shape) {
  size_t size = size_of(dtype);
  for (const int64_t dimension : shape) {
    if (dimension < 0 || __builtin_mul_overflow(size, dimension, &size)) return std::nullopt;
  }
  return size;
}

EncodedFile encode_safetensors(const Entries& entries,
                               const std::map<std::string, std::string>& metadata) {
  // Wider elements come first, so that every tensor is aligned in a mapped file.
  std::vector<const Entries::value_type*> order;
  for (const auto& entry : entries) order.push_back(&entry);
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto* entry) { return size_of(entry->second.dtype); });

  EncodedFile file;
  Json header = Json::object();
  if (!metadata.empty()) header["__metadata__"] = metadata;
  size_t offset = 0;
  for (const auto* named : order) {
    const auto& [name, entry] = *named;
    const size_t size = byte_size(entry.dtype, entry.shape).value_or(0);
    header[name] = {{"dtype", to_string(entry.dtype)},
                    {"shape", entry.shape},
                    {"data_offsets", {offset, offset + size}}};
    offset += size;
    file.names.push_back(name);
    file.data.push_back(entry.bytes);
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t length = text.size();
  file.header = std::string(bytes_of(&length, 1)) + text;
  return file;
}

Entries decode_safetensors(std::string_view file, const std::string& path) {
  const auto read = [&](size_t offset, size_t size) { return file.substr(offset, size); };
  Entries entries;
  for (const auto& [name, place] :
       naming_file(path, [&] { return checked_places(file.size(), read); })) {
    entries[name] = {parse_dtype(place.dtype).value_or(DType()), place.shape,
                     read(place.begin, place.end - place.begin)};
  }
  return entries;
}

Places locate_safetensors(const ReadableFile& file, const std::string& path) {
  const auto read = [&](size_t offset, size_t size) {
    std::string bytes(size, '\0');
    file.read(offset, bytes);
    return bytes;
  };
  return naming_file(path, [&] { return checked_places(file.size(), read); });
}

Places decode_safetensors_header(std::string_view header, const std::string& path) {
  return naming_file(path, [&] { return decode_places(header); });
}

}  // namespace lockstep::checkpoint
