#include "checkpoint/buffer.h"

#include <memory>
#include <numeric>

namespace lockstep::checkpoint {

int64_t Buffer::rows() const {
  if (split) return split->local_rows();
  return shape.empty() ? 1 : shape[0];
}

size_t Buffer::row_bytes() const {
  return std::accumulate(shape.begin() + (shape.empty() ? 0 : 1), shape.end(), size_of(dtype),
                         std::multiplies());
}

Buffer Buffer::part(Range rows) const {
  Buffer piece{name, key, dtype, shape};
  if (!shape.empty()) piece.shape[0] = rows.size();
  if (read) {
    piece.read = [whole = read, first = rows.begin](Range inner, char* to) {
      whole({first + inner.begin, first + inner.end}, to);
    };
  } else {
    piece.bytes = bytes.subspan(rows.begin * row_bytes(), piece.size());
  }
  return piece;
}

void Buffer::copy_rows(Range rows, char* to) const {
  if (read) {
    read(rows, to);
  } else {
    std::copy_n(bytes.data() + rows.begin * row_bytes(), rows.size() * row_bytes(), to);
  }
}

void Buffer::for_each_chunk(const RowVisitor& visit) const {
  constexpr size_t kChunkBytes = size_t{2} << 20;
  if (size() == 0) return;
  const int64_t step =
      std::clamp(static_cast<int64_t>(kChunkBytes / row_bytes()), int64_t{1}, rows());
  const auto copy = std::make_unique_for_overwrite<char[]>(read ? step * row_bytes() : 0);
  for (int64_t first = 0; first < rows(); first += step) {
    const Range chunk{first, std::min(first + step, rows())};
    if (read) read(chunk, copy.get());
    visit(chunk,
          {read ? copy.get() : bytes.data() + first * row_bytes(), chunk.size() * row_bytes()});
  }
}

void Buffer::for_each_chunk_of(const RowSplit& owner, const RowVisitor& visit) const {
  std::string run;
  for_each_chunk([&](Range ids, std::string_view chunk) {
    owner.for_each_run(ids, [&](Range local, int64_t first_id) {
      run.resize(local.size() * row_bytes());
      copy_spaced_rows(run.data(), 1, &chunk[(first_id - ids.begin) * row_bytes()], owner.shards,
                       local.size(), row_bytes());
      visit(local, run);
    });
  });
}

LoadedTensors load_into_memory(std::vector<Buffer> buffers) {
  LoadedTensors loaded{std::move(buffers)};
  for (Buffer& buffer : loaded.buffers) {
    std::vector<char>& memory = loaded.memory.emplace_back();
    buffer.for_each_chunk([&](Range rows, std::string_view chunk) {
      // A manifest may claim any size, so memory grows with the bytes that are really there.
      constexpr size_t kGrowth = 16;
      if (const size_t needed = rows.end * buffer.row_bytes(); needed > memory.capacity())
        memory.reserve(std::min(kGrowth * needed, buffer.size()));
      memory.insert(memory.end(), chunk.begin(), chunk.end());
    });
    buffer.bytes = memory;
    buffer.read = nullptr;
  }
  return loaded;
}

}  // namespace lockstep::checkpoint
