#include "checkpoint/reader.h"

#include <algorithm>
#include <ranges>

#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/persistability.h"
#include "checkpoint/tensor_reader.h"

namespace lockstep::checkpoint {

std::string describe(const StoredTensor& tensor) {
  return tensor.dtype() + format_shape({tensor.shape().begin(), tensor.shape().end()});
}

Reader::Reader(FileSystem& files, std::string path)
    : files_(&files),
      path_(std::move(path)),
      manifest_(decode_manifest(read_file(kManifestFile), join_path(path_, kManifestFile))) {}

std::string Reader::read_file(std::string_view name) const {
  const std::string file = join_path(path_, name);
  if (files_->kind(file) != FileSystem::Kind::kFile) throw DamagedError("{} is missing", file);
  return files_->read(file);
}

std::string Reader::read_checked(const Shard& shard) const {
  const std::string file = join_path(path_, shard.file());
  std::string content = read_file(shard.file());
  if (content.size() != shard.size()) {
    throw DamagedError("{} has {} bytes, and should have {}", file, content.size(), shard.size());
  }
  if (hash(content) != shard.checksum()) throw DamagedError("{} does not match its checksum", file);
  return content;
}

Attachments Reader::attachments() const {
  Attachments attachments;
  for (const Shard& listed : manifest_.attachment())
    attachments[listed.file()] = read_checked(listed);
  return attachments;
}

bool Reader::is_model() const {
  return manifest_.shard_size() == 1 && manifest_.shard(0).file() == kModelFile;
}

bool Reader::has_best_apart() const {
  return manifest_.has_best() &&
         std::ranges::any_of(manifest_.tensor(), [](const StoredTensor& tensor) {
           return tensor.key().starts_with(kBestPrefix);
         });
}

uint64_t Reader::size() const {
  uint64_t total = 0;
  for (const Shard& shard : manifest_.shard()) total += shard.size();
  return total;
}

const StoredTensor* Reader::find(const std::string& key) const {
  const auto found = std::ranges::find(manifest_.tensor(), key, &StoredTensor::key);
  return found == manifest_.tensor().end() ? nullptr : &*found;
}

void Reader::verify() const {
  attachments();
  const TensorReader tensors(*this);
  for (const StoredTensor& tensor : manifest_.tensor()) tensors.verify(tensor.key());
}

void Reader::restore(const std::vector<Buffer>& buffers, const Put& put) const {
  const TensorReader tensors(*this);
  auto stored = buffers | std::views::filter(
                              [](const Buffer& buffer) { return is_persistable(buffer.name); });
  for (const Buffer& buffer : stored) tensors.check_has(buffer);
  for (const Buffer& buffer : stored) {
    tensors.for_each_chunk(buffer, [&](Range rows, std::string_view bytes) {
      char* to = buffer.bytes.data() + rows.begin * buffer.row_bytes();
      if (put) {
        put(to, bytes.data(), bytes.size());
      } else {
        std::ranges::copy(bytes, to);
      }
    });
  }
}

LoadedTensors Reader::load(const std::function<bool(const std::string& key)>& wanted) const {
  const TensorReader tensors(*this);
  std::vector<Buffer> buffers;
  for (const StoredTensor& tensor : manifest_.tensor()) {
    if (wanted(tensor.key())) buffers.push_back(tensors.stream(tensor.key()));
  }
  return load_into_memory(std::move(buffers));
}

}  // namespace lockstep::checkpoint
