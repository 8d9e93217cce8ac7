#include "checkpoint/draft.h"
#include <sys/mman.h>
#include <algorithm>
#include <set>
#include "base/bytes.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/directories.h"
#include "checkpoint/persistability.h"
#include "checkpoint/safetensors.h"

namespace lockstep::checkpoint {

void SnapshotMemory::prepare(size_t bytes) {
  if (bytes_) return;
  char* memory = reserve(bytes);
  preparation_ = std::async(std::launch::async, [memory, bytes] {
    constexpr size_t kPage = 4096;
    for (size_t at = 0; at < bytes; at += kPage) memory[at] = 1;
  });
}

bool SnapshotMemory::is_preparing() const {
  return preparation_.valid() &&
         preparation_.wait_for(std::chrono::seconds(0)) == std::future_status::timeout;
}

char* SnapshotMemory::reserve(size_t bytes, const Fetch& fetch) {
  if (preparation_.valid()) preparation_.get();
  if (bytes > capacity_) {
    pin_.reset();
    bytes_.reset();
    capacity_ = 0;
    void* memory =
        ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
      throw RuntimeError("out of memory: a checkpoint needs a copy of {}", format_bytes(bytes));
    }
    ::madvise(memory, bytes, MADV_HUGEPAGE);
    bytes_.reset(static_cast<char*>(memory), [bytes](char* start) { ::munmap(start, bytes); });
    capacity_ = bytes;
  }
  if (fetch.pin && bytes_ && !pin_) pin_ = fetch.pin(bytes_.get(), capacity_);
  return bytes_.get();
}

namespace {

using Pieces = Draft::Pieces;

/// Cuts whole buffers into runs of rows, packs those into files, and lists all persistable tensors
/// in the manifest. Sharded ones get no pieces yet.
std::vector<Pieces> plan_run_files(const std::vector<Buffer>& buffers, size_t shard_bytes,
                                   Manifest& manifest) {
  manifest.clear_tensor();
  std::vector<Pieces> files(1);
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
    if (buffer.split) continue;

    const auto add_piece = [&](const std::string& name, const Buffer& part) {
      if (filled > 0 && filled + part.size() > shard_bytes) {
        files.emplace_back();
        filled = 0;
      }
      filled += part.size();
      files.back()[name] = part;
      StoredTensor::Piece& piece = *stored.add_piece();
      piece.set_shard(files.size() - 1);
      piece.set_entry(name);
    };
    if (buffer.size() <= shard_bytes || buffer.shape.empty()) {
      add_piece(buffer.key, buffer);
      continue;
    }
    const auto step = static_cast<int64_t>(std::max<size_t>(shard_bytes / buffer.row_bytes(), 1));
    for (int64_t first = 0; first < buffer.rows(); first += step) {
      const Range run{first, std::min(first + step, buffer.rows())};
      add_piece(fmt::format("{}[{}:{}]", buffer.key, run.begin, run.end), buffer.part(run));
    }
  }
  return files;
}

/// Gives each shard of the tables a file, after the first `files_before`, and lists the pieces in
/// the manifest. Returns those of this rank, by shard.
std::map<int64_t, Pieces> plan_table_files(const std::vector<Buffer>& buffers, size_t files_before,
                                           Manifest& manifest) {
  std::map<int64_t, Pieces> own;
  for (const Buffer& buffer : buffers) {
    if (!buffer.split || !is_persistable(buffer.name)) continue;
    const RowSplit& split = *buffer.split;
    StoredTensor& stored =
        *std::ranges::find(*manifest.mutable_tensor(), buffer.key, &StoredTensor::key);
    stored.set_is_interleaved(true);
    for (int64_t shard = 0; shard < split.shards; ++shard) {
      StoredTensor::Piece& piece = *stored.add_piece();
      piece.set_shard(files_before + shard);
      piece.set_entry(buffer.key);
    }
    for (int64_t shard = split.owned.begin; shard < split.owned.end; ++shard)
      own[shard][buffer.key] = buffer.part(split.local_rows_of(shard));
  }
  return own;
}

/// `Bits` has the size of one float, whose exponent is the eight bits after the sign.
template <class Bits>
bool all_finite(std::string_view floats) {
  constexpr Bits kExponent = Bits{0xFF} << (8 * sizeof(Bits) - 9);
  Bits found = 0;
  for (size_t i = 0; i < floats.size() / sizeof(Bits); ++i) {
    found |= static_cast<Bits>((load<Bits>(floats, i) & kExponent) == kExponent);
  }
  return found == 0;
}

/// Is given a file's bytes in order.
using Append = std::function<void(std::string_view)>;

Shard write_listed(FileSystem& files, const std::string& directory, const std::string& name,
                   const std::function<void(const Append&)>& fill) {
  Shard shard;
  Hasher hasher;
  const auto file = files.open(join_path(directory, name), FileSystem::Mode::kTruncate);
  fill([&](std::string_view part) {
    file->append(part);
    hasher.add(part);
    shard.set_size(shard.size() + part.size());
  });
  file->sync();
  file->close();
  shard.set_file(name);
  shard.set_checksum(hasher.digest());
  return shard;
}

void append_safetensors(const Pieces& pieces, const Append& append) {
  Entries outlines;
  for (const auto& [name, piece] : pieces) outlines[name] = {piece.dtype, piece.shape};
  const EncodedFile encoded = encode_safetensors(outlines);
  append(encoded.header);
  for (const std::string& name : encoded.names) {
    const Buffer& piece = pieces.at(name);
    const auto is_finite =
        piece.dtype == DType::kBf16 ? all_finite<uint16_t> : all_finite<uint32_t>;
    piece.for_each_chunk([&](Range /*rows*/, std::string_view bytes) {
      if (is_float(piece.dtype) && !is_finite(bytes))
        throw DivergedError("{} holds values that are not finite, so nothing was saved", name);
      append(bytes);
    });
  }
}

}  // namespace

Draft::Draft(FileSystem& files, const Group& group, std::string path,
             std::string_view scratch_suffix, Manifest manifest, const std::vector<Buffer>& buffers,
             Attachments attachments, size_t shard_bytes)
    : files_(files),
      path_(std::move(path)),
      scratch_(path_ + std::string(scratch_suffix)),
      manifest_(std::move(manifest)),
      attachments_(std::move(attachments)) {
  std::vector<Pieces> all = plan_run_files(buffers, shard_bytes, manifest_);
  for (size_t i = group.rank(); i < all.size(); i += group.size()) {
    own_files_[shard_bytes == SIZE_MAX ? std::string(kModelFile)
                                       : numbered_file(kRunSeries, static_cast<int64_t>(i))] =
        std::move(all[i]);
  }
  for (auto& [shard, pieces] : plan_table_files(buffers, all.size(), manifest_))
    own_files_[numbered_file(kTableSeries, shard)] = std::move(pieces);
}

void Draft::snapshot(const Fetch& fetch, SnapshotMemory& memory) {
  std::vector<std::span<char>*> copied;
  size_t total = 0;
  for (auto& [file, pieces] : own_files_) {
    for (auto& [name, piece] : pieces) {
      if (piece.read || piece.bytes.empty()) continue;
      copied.push_back(&piece.bytes);
      total += piece.bytes.size();
    }
  }
  char* copy = memory.reserve(total, fetch);
  for (std::span<char>* bytes : copied) {
    fetch.copy(copy, bytes->data(), bytes->size());
    *bytes = {copy, bytes->size()};
    copy += bytes->size();
  }
  if (fetch.wait) fetch.wait();
}

void Draft::start() const {
  remove_scratch(files_, scratch_);
  files_.make_directory(scratch_);
}

std::string Draft::write_shards() const {
  Manifest receipt;
  for (const auto& [file, pieces] : own_files_) {
    *receipt.add_shard() = write_listed(files_, scratch_, file,
                                        std::bind_front(append_safetensors, std::cref(pieces)));
  }
  return receipt.SerializeAsString();
}

void Draft::commit(const std::vector<std::string>& receipts) {
  Manifest all;
  for (const std::string& receipt : receipts) {
    if (!all.MergeFromString(receipt)) throw RuntimeError("a rank's list of its shards is garbled");
  }
  std::ranges::sort(*all.mutable_shard(), {}, &Shard::file);
  *manifest_.mutable_shard() = all.shard();
  manifest_.clear_attachment();
  for (const auto& [name, content] : attachments_) {
    *manifest_.add_attachment() =
        write_listed(files_, scratch_, name, [&](const Append& append) { append(content); });
  }
  files_.write_synced(join_path(scratch_, kManifestFile), encode_manifest(std::move(manifest_)));
  files_.sync_directory(scratch_);
  replace_directory(files_, path_, scratch_);
}

void Draft::abandon() const {
  try {
    remove_scratch(files_, scratch_);
  } catch (const Error& error) {
    log::detail("{}", error.what());
  }
}

void write_checkpoint(FileSystem& files, Group& group, const std::string& path, Manifest manifest,
                      const std::vector<Buffer>& buffers, const Attachments& attachments,
                      size_t shard_bytes) {
  // The directory around `path` is not ours, and <path>.tmp may be anyone's.
  Draft draft(files, group, path, ".lockstep-new", std::move(manifest), buffers, attachments,
              shard_bytes);
  group.on_leader([&] { draft.start(); });
  try {
    const std::vector<std::string> receipts = group.gather([&] { return draft.write_shards(); });
    group.on_leader([&] { draft.commit(receipts); });
  } catch (const SharedError&) {
    if (group.is_leader()) draft.abandon();
    throw;
  }
}

void write_model(FileSystem& files, const std::string& path, Manifest manifest,
                 const std::vector<Buffer>& buffers, const Attachments& attachments) {
  write_checkpoint(files, solo_group(), path, std::move(manifest), buffers, attachments, SIZE_MAX);
}

}  // namespace lockstep::checkpoint
