#include "checkpoint/tensor_reader.h"

#include <algorithm>

#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/safetensors.h"
#include "run/progress.h"

namespace lockstep::checkpoint {
namespace {

/// With no bytes. Decoding the manifest has shown that the type exists.
Buffer outline_of(const StoredTensor& tensor) {
  return {.key = tensor.key(),
          .dtype = parse_dtype(tensor.dtype()).value_or(DType()),
          .shape = {tensor.shape().begin(), tensor.shape().end()}};
}

/// For an interleaved tensor, as if one rank owned all of its pieces.
RowSplit split_of(const StoredTensor& tensor) {
  return {tensor.shape(0), tensor.piece_size(), {0, tensor.piece_size()}};
}

void check_content(const ReadableFile& file, const std::string& path, const Shard& listed) {
  if (file.size() != listed.size())
    throw DamagedError("{} has {} bytes, and should have {}", path, file.size(), listed.size());
  constexpr uint64_t kFitsInCache = 256 << 10;
  std::string chunk(std::min(kFitsInCache, file.size()), '\0');
  Hasher hasher;
  uint64_t done = 0;
  while (const size_t got = file.read(done, chunk)) {
    hasher.add({chunk.data(), got});
    done += got;
    progress::note_work();
  }
  if (hasher.digest() != listed.checksum())
    throw DamagedError("{} does not match its checksum", path);
}

}  // namespace

class TensorReader::Files {
 public:
  /// Where a piece lies. It lasts until another is asked for.
  struct Piece {
    const ReadableFile& file;
    size_t begin;
    size_t size;
  };

  explicit Files(const Reader& stored) : system_(stored.files()), path_(stored.path()) {
    shards_ = stored.manifest().shard();
    for (const StoredTensor& tensor : stored.manifest().tensor())
      tensors_[tensor.key()].stored = tensor;
  }

  const std::string& path() const { return path_; }

  const StoredTensor& find(const std::string& key) const {
    const auto found = tensors_.find(key);
    if (found == tensors_.end()) throw InputError("{} has no tensor {}", path_, quote(key));
    return found->second.stored;
  }

  Piece piece(const StoredTensor& tensor, int64_t index) {
    if (index >= tensor.piece_size()) throw lacks_part_of(tensor);
    const StoredTensor::Piece& listed = tensor.piece(static_cast<int>(index));
    const OpenFile& open = open_checked(static_cast<int>(listed.shard()));
    const auto place = open.places.find(listed.entry());
    if (place == open.places.end()) throw lacks_part_of(tensor);
    const size_t size = place->second.end - place->second.begin;
    if (tensor.is_interleaved() &&
        size != split_of(tensor).local_rows_of(index).size() * outline_of(tensor).row_bytes())
      throw lacks_part_of(tensor);
    return {*open.file, place->second.begin, size};
  }

  void read_piece(const StoredTensor& tensor, int64_t index, size_t offset, std::span<char> to) {
    const Piece found = piece(tensor, index);
    if (found.file.read(found.begin + offset, to) != to.size()) throw lacks_part_of(tensor);
  }

  /// Of a tensor whose pieces are runs.
  void read_bytes(const StoredTensor& tensor, size_t offset, std::span<char> to) {
    std::vector<size_t>& starts = tensors_.at(tensor.key()).starts;
    while (!to.empty()) {
      while (starts.back() <= offset)
        starts.push_back(starts.back() + piece(tensor, std::ssize(starts) - 1).size);
      const auto end = std::ranges::upper_bound(starts, offset);
      const size_t size = std::min(to.size(), *end - offset);
      read_piece(tensor, end - starts.begin() - 1, offset - end[-1], to.first(size));
      to = to.subspan(size);
      offset += size;
    }
  }

  void read_interleaved(const StoredTensor& tensor, Range ids, size_t row_bytes, char* to) {
    const RowSplit split = split_of(tensor);
    std::string run;
    split.for_each_run(ids, [&](Range rows, int64_t first_id) {
      run.resize(rows.size() * row_bytes);
      read_piece(tensor, first_id % split.shards, first_id / split.shards * row_bytes, run);
      copy_spaced_rows(to + (first_id - ids.begin) * row_bytes, split.shards, run.data(), 1,
                       rows.size(), row_bytes);
    });
  }

  DamagedError lacks_part_of(const StoredTensor& tensor) const {
    return DamagedError("{} lacks part of {}", path_, quote(tensor.key()));
  }

 private:
  struct OpenFile {
    std::unique_ptr<ReadableFile> file;
    Places places;
  };

  struct Listed {
    StoredTensor stored;
    /// Of the runs that have been reached, in bytes, and where the last one ends.
    std::vector<size_t> starts = {0};
  };

  const OpenFile& open_checked(int shard) {
    if (const auto found = open_.find(shard); found != open_.end()) return found->second;
    // Enough for a table's shards, and for one reader well within the usual limit of 1,024.
    if (std::ssize(open_) > RowSplit::kMostShards + 64) open_.clear();
    const std::string path = join_path(path_, shards_[shard].file());
    if (system_.kind(path) != FileSystem::Kind::kFile) throw DamagedError("{} is missing", path);
    OpenFile open{system_.open_for_reading(path)};
    check_content(*open.file, path, shards_[shard]);
    open.places = locate_safetensors(*open.file, path);
    return open_[shard] = std::move(open);
  }

  FileSystem& system_;
  std::string path_;
  google::protobuf::RepeatedPtrField<Shard> shards_;
  std::map<std::string, Listed> tensors_;
  std::map<int, OpenFile> open_;
};

TensorReader::TensorReader(const Reader& stored) : files_(std::make_shared<Files>(stored)) {}

void TensorReader::check_has(const Buffer& like) const {
  const StoredTensor& stored = files_->find(like.key);
  if (const Buffer found = outline_of(stored);
      found.dtype != like.dtype || found.shape != like.shape) {
    throw InputError("{} has {} as {}, but the model needs {}{}", files_->path(), quote(like.key),
                     describe(stored), to_string(like.dtype), format_shape(like.shape));
  }
}

void TensorReader::verify(const std::string& key) const {
  const StoredTensor& tensor = files_->find(key);
  size_t size = 0;
  for (int i = 0; i < tensor.piece_size(); ++i) size += files_->piece(tensor, i).size;
  if (size != outline_of(tensor).size()) throw files_->lacks_part_of(tensor);
}

Buffer TensorReader::stream(const std::string& key) const {
  const StoredTensor& tensor = files_->find(key);
  Buffer buffer = outline_of(tensor);
  buffer.read = [files = files_, &tensor, row_bytes = buffer.row_bytes()](Range rows, char* to) {
    if (tensor.is_interleaved()) {
      files->read_interleaved(tensor, rows, row_bytes, to);
    } else {
      files->read_bytes(tensor, rows.begin * row_bytes, {to, rows.size() * row_bytes});
    }
    progress::note_work();
  };
  return buffer;
}

void TensorReader::for_each_chunk(const Buffer& like, const RowVisitor& visit) const {
  check_has(like);
  const StoredTensor& tensor = files_->find(like.key);
  if (!like.split) {
    stream(like.key).for_each_chunk(visit);
    return;
  }
  const RowSplit& split = *like.split;
  if (!tensor.is_interleaved() || tensor.piece_size() != split.shards) {
    stream(like.key).for_each_chunk_of(split, visit);
    return;
  }
  for (int64_t shard = split.owned.begin; shard < split.owned.end; ++shard) {
    const Range local = split.local_rows_of(shard);
    Buffer piece = outline_of(tensor);
    piece.shape[0] = local.size();
    piece.read = [&](Range rows, char* to) {
      files_->read_piece(tensor, shard, rows.begin * like.row_bytes(),
                         {to, rows.size() * like.row_bytes()});
    };
    piece.for_each_chunk([&](Range rows, std::string_view bytes) {
      visit({local.begin + rows.begin, local.begin + rows.end}, bytes);
    });
  }
}

std::shared_ptr<const char> TensorReader::map(const std::string& key) const {
  verify(key);
  const StoredTensor& tensor = files_->find(key);
  if (tensor.piece_size() != 1)
    throw InputError("{} is no model, and has {} in pieces", files_->path(), quote(key));
  const Files::Piece piece = files_->piece(tensor, 0);
  const std::shared_ptr<const char> whole = piece.file.map();
  return {whole, whole.get() + piece.begin};
}

}  // namespace lockstep::checkpoint
