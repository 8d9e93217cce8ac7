#include "checkpoint/writer.h"

#include <algorithm>
#include <set>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/persistability.h"
#include "checkpoint/safetensors.h"

namespace lockstep::checkpoint {
namespace {

/// Cuts buffers into runs of rows, packs those into shards, and lists them in the manifest.
std::vector<Entries> plan_shards(const std::vector<Buffer>& buffers, size_t shard_bytes,
                                 Manifest& manifest) {
  manifest.clear_tensor();
  std::vector<Entries> shards(1);
  std::set<std::string> keys;
  size_t filled = 0;
  for (const Buffer& buffer : buffers) {
    if (!is_persistable(buffer.name)) continue;
    if (!keys.insert(buffer.key).second) {
      throw InputError("two tensors have the key {}", quote(buffer.key));
    }
    StoredTensor& stored = *manifest.add_tensor();
    stored.set_key(buffer.key);
    stored.set_dtype(std::string(to_string(buffer.dtype)));
    stored.mutable_shape()->Add(buffer.shape.begin(), buffer.shape.end());

    const auto add_piece = [&](const std::string& name, const Entry& entry) {
      if (filled > 0 && filled + entry.bytes.size() > shard_bytes) {
        shards.emplace_back();
        filled = 0;
      }
      filled += entry.bytes.size();
      shards.back()[name] = entry;
      StoredTensor::Piece& piece = *stored.add_piece();
      piece.set_shard(shards.size() - 1);
      piece.set_entry(name);
    };
    const std::string_view bytes(buffer.bytes.data(), buffer.bytes.size());
    if (bytes.size() <= shard_bytes || buffer.shape.empty()) {
      add_piece(buffer.key, {buffer.dtype, buffer.shape, bytes});
      continue;
    }
    const int64_t rows = buffer.shape[0];
    const size_t row_bytes = bytes.size() / rows;
    const auto rows_per_piece = static_cast<int64_t>(std::max<size_t>(shard_bytes / row_bytes, 1));
    for (int64_t first = 0; first < rows; first += rows_per_piece) {
      std::vector<int64_t> shape = buffer.shape;
      shape[0] = std::min(rows_per_piece, rows - first);
      add_piece(fmt::format("{}[{}:{}]", buffer.key, first, first + shape[0]),
                {buffer.dtype, shape, bytes.substr(first * row_bytes, shape[0] * row_bytes)});
    }
  }
  return shards;
}

bool all_finite(std::string_view floats) {
  constexpr uint32_t kExponent = 0x7F800000;
  uint32_t found = 0;
  for (size_t i = 0; i < floats.size() / sizeof(float); ++i) {
    found |= static_cast<uint32_t>((load<uint32_t>(floats, i) & kExponent) == kExponent);
  }
  return found == 0;
}

Shard write_parts(FileSystem& files, const std::string& directory, const std::string& name,
                  const std::vector<std::string_view>& parts) {
  Shard shard;
  Hasher hasher;
  const auto file = files.open(join_path(directory, name), FileSystem::Mode::kTruncate);
  for (const std::string_view part : parts) {
    file->append(part);
    hasher.add(part);
    shard.set_size(shard.size() + part.size());
  }
  file->sync();
  file->close();
  shard.set_file(name);
  shard.set_checksum(hasher.digest());
  return shard;
}

Shard write_shard(FileSystem& files, const std::string& directory, const std::string& name,
                  const Entries& entries) {
  for (const auto& [key, entry] : entries) {
    if (entry.dtype == DType::kF32 && !all_finite(entry.bytes)) {
      throw DivergedError("{} holds values that are not finite, so nothing was saved", key);
    }
  }
  EncodedFile encoded = encode_safetensors(entries);
  encoded.data.insert(encoded.data.begin(), encoded.header);
  return write_parts(files, directory, name, encoded.data);
}

/// Clears `path` for `replacement`, losing no file that the replacement has no new version of.
void make_way(FileSystem& files, const std::string& path, const std::string& replacement) {
  if (files.exists(path) && !std::ranges::includes(files.list(replacement), files.list(path))) {
    log::warn("{} held files of its own, and is kept as {}", path,
              set_aside(files, path, ".previous"));
  }
  discard_directory(files, path);
}

/// Write, sync, agree, rename, sync the parent.
void write_directory(FileSystem& files, Group& group, const std::string& path, Manifest manifest,
                     const std::vector<Entries>& shards, const Attachments& attachments,
                     const std::function<std::string(size_t)>& shard_name) {
  const std::string scratch = path + std::string(kScratchSuffix);
  group.on_leader([&] {
    files.remove_all(scratch);
    files.make_directory(scratch);
  });
  try {
    const std::vector<std::string> written = group.gather([&] {
      Manifest mine;
      for (size_t i = group.rank(); i < shards.size(); i += group.size()) {
        *mine.add_shard() = write_shard(files, scratch, shard_name(i), shards[i]);
      }
      return mine.SerializeAsString();
    });
    group.on_leader([&] {
      Manifest all;
      for (const std::string& part : written) all.MergeFromString(part);
      std::ranges::sort(*all.mutable_shard(), {}, &Shard::file);
      *manifest.mutable_shard() = all.shard();
      manifest.clear_attachment();
      for (const auto& [name, content] : attachments) {
        *manifest.add_attachment() = write_parts(files, scratch, name, {content});
      }
      files.write_synced(join_path(scratch, kManifestFile), encode_manifest(std::move(manifest)));
      files.sync_directory(scratch);
      make_way(files, path, scratch);
      files.rename(scratch, path);
      files.sync_directory(parent_path(path));
    });
  } catch (const SharedError& cause) {
    // The disk may be full, so give the space back. The first error is the one to report.
    try {
      if (group.is_leader()) files.remove_all(scratch);
    } catch (const RuntimeError&) {
      throw cause;
    }
    throw;
  }
}

}  // namespace

void write_checkpoint(FileSystem& files, Group& group, const std::string& path, Manifest manifest,
                      const std::vector<Buffer>& buffers, const Attachments& attachments,
                      size_t shard_bytes) {
  const std::vector<Entries> shards = plan_shards(buffers, shard_bytes, manifest);
  write_directory(files, group, path, std::move(manifest), shards, attachments,
                  [](size_t i) { return fmt::format("shard-{:05}.safetensors", i); });
}

void write_model(FileSystem& files, const std::string& path, Manifest manifest,
                 const std::vector<Buffer>& buffers, const Attachments& attachments) {
  const std::vector<Entries> shards = plan_shards(buffers, SIZE_MAX, manifest);
  write_directory(files, solo_group(), path, std::move(manifest), shards, attachments,
                  [](size_t /*index*/) { return std::string(kModelFile); });
}

std::string set_aside(FileSystem& files, const std::string& path, std::string_view suffix) {
  std::string target = path + std::string(suffix);
  for (int n = 2; files.exists(target); ++n) target = fmt::format("{}.{}{}", path, n, suffix);
  files.rename(path, target);
  files.sync_directory(parent_path(path));
  return target;
}

void discard_directory(FileSystem& files, const std::string& path) {
  const std::string doomed = fmt::format("{}.old{}", path, kScratchSuffix);
  files.remove_all(doomed);
  if (!files.exists(path)) return;
  files.rename(path, doomed);
  files.sync_directory(parent_path(path));
  files.remove_all(doomed);
}

}  // namespace lockstep::checkpoint
