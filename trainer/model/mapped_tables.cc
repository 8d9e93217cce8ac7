#include "trainer/model/mapped_tables.h"

#include <sys/mman.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <map>
#include <set>
#include <span>

#include "base/local_files.h"
#include "base/memory_limits.h"
#include "base/text.h"
#include "checkpoint/persistability.h"
#include "trainer/kernels/parallel.h"
#include "trainer/ops/embedding.h"
#include "trainer/tensor/gpu_runtime.h"

namespace lockstep::job {
namespace {

/// Copies rows of a mapped table, and returns 0 or an errno: EFAULT if their pages are gone.
///
/// A plain copy would raise SIGBUS then, and a model may live in a program whose signals are not
/// ours to catch. So the kernel copies, into a file in memory. It takes many rows in one call,
/// which is nearly three times as fast as a `pread` of each.
int gather_rows(const char* table, size_t row_bytes, std::span<const int64_t> ids, char* to) {
  const FileDescriptor staging(::memfd_create("rows", MFD_CLOEXEC));
  if (!staging) return errno;
  constexpr size_t kFitsInCache = 256 << 10;
  std::array<iovec, IOV_MAX> rows;
  const size_t most = std::clamp<size_t>(kFitsInCache / row_bytes, 1, rows.size());
  for (size_t first = 0; first < ids.size(); first += most) {
    const size_t count = std::min(most, ids.size() - first);
    for (size_t i = 0; i < count; ++i)
      rows[i] = {const_cast<char*>(table) + ids[first + i] * row_bytes, row_bytes};
    const auto size = static_cast<ssize_t>(count * row_bytes);
    const ssize_t staged = ::pwritev(staging.get(), rows.data(), static_cast<int>(count), 0);
    if (staged != size) return staged < 0 ? errno : EFAULT;
    if (::pread(staging.get(), to + first * row_bytes, size, 0) != size) return errno;
  }
  return 0;
}

/// ids of 32 or 64 bits -> what Embedding gives. The host reads the rows, for either device.
struct MappedEmbedding {
  std::string key;
  int64_t rows = 0;
  Shape row_shape;
  std::shared_ptr<const char> table;

  static constexpr OpInfo info{.name = "mapped_embedding", .capturable = false};
  static constexpr auto attributes = std::tuple{AttributeField{"key", &MappedEmbedding::key}};

  Specs infer(const Specs& in) const { return {in[0].with_rows_of(row_shape)}; }

  void cpu(const KernelArgs& k) const {
    read_rows(k.in[0], k.out[0].spec().row_bytes(), reinterpret_cast<char*>(k.out[0].address()));
  }

  void cuda(const KernelArgs& k) const {
    std::vector<float> values(k.out[0].size());
    read_rows(k.in[0], k.out[0].spec().row_bytes(), reinterpret_cast<char*>(values.data()));
    k.out[0].upload(values);
  }

  void read_rows(const Tensor& given, size_t row_bytes, char* to) const {
    std::vector<int64_t> ids;
    if (given.dtype() == DType::kI64) {
      ids = given.to_vector<int64_t>();
    } else {
      std::ranges::copy(given.to_vector<int32_t>(), std::back_inserter(ids));
    }
    for (const int64_t id : ids) {
      if (id < 0 || id >= rows) throw InputError("id {} is outside a table of {} rows", id, rows);
    }
    std::atomic<int> failure = 0;
    constexpr int64_t kCostOfAFault = 1024;
    cpu::parallel_for(std::ssize(ids), kCostOfAFault, [&](int64_t begin, int64_t end) {
      const auto some = std::span(ids).subspan(begin, end - begin);
      if (const int error = gather_rows(table.get(), row_bytes, some, to + begin * row_bytes))
        failure = error;
    });
    if (failure == 0) return;
    throw RuntimeError("cannot read {}: {}", quote(key),
                       failure == EFAULT
                           ? "the model's file was cut short, or its storage has failed"
                           : describe_errno(failure));
  }
};

/// Returns the tables' tensor ids.
std::set<uint64_t> choose_tables_to_map(const compile::Program& program, size_t room) {
  struct Use {
    Tensor table;
    int lookups = 0;
    bool has_wide_ids = false;  // Which a loaded table cannot take.
  };
  std::map<uint64_t, Use> uses;
  for (const Node& node : program.graph.nodes) {
    if (node.op.as<Embedding>() == nullptr) continue;
    Use& use = uses.try_emplace(node.inputs[0].id(), Use{node.inputs[0]}).first->second;
    ++use.lookups;
    use.has_wide_ids |= node.inputs[1].dtype() == DType::kI64;
  }
  const compile::Dataflow flow(program);
  std::set<uint64_t> mapped;
  std::multimap<size_t, uint64_t> by_size;
  for (const auto& [id, use] : uses) {
    const std::string& key = use.table.name();
    if (key.empty() || !checkpoint::is_persistable(key) || use.lookups != flow.readers(use.table))
      continue;
    mapped.insert(id);
    if (!use.has_wide_ids) by_size.emplace(use.table.spec().capacity_bytes(), id);
  }
  for (const auto& [bytes, id] : by_size) {
    if (bytes > room) break;
    room -= bytes;
    mapped.erase(id);
  }
  return mapped;
}

}  // namespace

size_t room_for_tables(Device device) {
  // A GPU gains much from having the rows. On a CPU, processes that map a table also share it.
  if (device != Device::kCpu) return gpu::free_bytes() / 4;
  constexpr uint64_t kQuickToLoad = 256 << 20;
  return std::min(kQuickToLoad,
                  std::ranges::min(find_memory_limits(), {}, &MemoryLimit::bytes).bytes / 4);
}

compile::Program map_large_tables(const compile::Program& program,
                                  const checkpoint::TensorReader& stored, size_t room) {
  const std::set<uint64_t> mapped = choose_tables_to_map(program, room);
  compile::Rewriter rewriter(program);
  for (const Node& node : program.graph.nodes) {
    if (node.op.as<Embedding>() == nullptr || !mapped.contains(node.inputs[0].id())) {
      rewriter.copy(node);
      continue;
    }
    const Tensor& table = node.inputs[0];
    stored.check_has({.key = table.name(), .shape = table.shape()});
    rewriter.substitute(node,
                        MappedEmbedding{table.name(), table.rows(), table.spec().row_shape,
                                        stored.map(table.name())},
                        {node.inputs[1]});
  }
  return rewriter.finish();
}

}  // namespace lockstep::job
