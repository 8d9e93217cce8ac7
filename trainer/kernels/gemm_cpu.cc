#include "trainer/kernels/gemm.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include <atomic>
#include <map>

#include "base/error.h"
#include "trainer/kernels/math.h"
#include "trainer/kernels/onednn_product.h"
#include "trainer/kernels/packed_matrix.h"
#include "trainer/kernels/parallel.h"

namespace lockstep::cpu {
namespace {

using TileFunction = std::function<bool(const GemmTile&)>;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

bool onednn_uses(dnnl_cpu_isa_t set) {
  const auto needed = static_cast<unsigned>(set);
  return (static_cast<unsigned>(dnnl_get_effective_cpu_isa()) & needed) == needed;
}

struct TileSize {
  int64_t height;
  int64_t width;
};

TileSize tile_size(const Gemm& whole) {
  // Each tile packs its own panels of a and b, so small tiles waste work.
  constexpr int kMostHalvings = 4;
  constexpr int64_t kShortestSideToHalve = 192;
  constexpr int64_t kLeastWorkToHalve = 1 << 21;
  constexpr int64_t kVectorWidth = 16;
  TileSize size{whole.m, whole.n};
  for (int i = 0; i < kMostHalvings && size.height * size.width * whole.k >= kLeastWorkToHalve;
       ++i) {
    int64_t& longer = size.height > size.width ? size.height : size.width;
    if (longer < kShortestSideToHalve * (i + 1)) break;
    longer = divide_up(longer, 2 * kVectorWidth) * kVectorWidth;
  }
  return size;
}

int64_t row_offset(const MatrixView& view, int64_t row) {
  return view.transposed ? row : row * view.stride;
}
int64_t column_offset(const MatrixView& view, int64_t column) {
  return view.transposed ? column * view.stride : column;
}

GemmTile tile_at(const Gemm& whole, int64_t row, int64_t column, TileSize size) {
  Gemm part = whole;
  part.m = std::min(size.height, whole.m - row);
  part.n = std::min(size.width, whole.n - column);
  part.a.data += row_offset(whole.a, row);
  part.b.data += column_offset(whole.b, column);
  part.c += row * whole.c_stride + column;
  return {part, row, column};
}

bool multiply_in_f32(const GemmTile& tile) {
  const auto& [m, n, k, a, b, c, c_stride, accumulate, precision] = tile.part;
  if (k == 0) {
    for (int64_t row = 0; row < m && !accumulate; ++row) std::fill_n(c + row * c_stride, n, 0.0F);
    return true;
  }
  omp_set_num_threads(1);  // oneDNN obeys this. Our own loops name their team's size.
  return dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', m, n, k, 1.0F, a.data,
                    a.stride, b.data, b.stride, accumulate ? 1.0F : 0.0F, c,
                    c_stride) == dnnl_success;
}

/// A copy of a factor that is read as [rows, columns], with the same stride, rounded to bfloat16.
/// Stored is uint16_t for the bare bits, or float.
template <class Stored>
const Stored* rounded_copy(const MatrixView& view, int64_t rows, int64_t columns) {
  if (view.transposed) std::swap(rows, columns);
  auto* copy = Stream::of(Device::kCpu).scratch<Stored>(rows * view.stride);
  for_each(rows, columns, [=](int64_t row) {
    for (int64_t i = row * view.stride; i < row * view.stride + columns; ++i) {
      const float rounded = rounded_factor(view.data[i], Precision::kBf16);
      if constexpr (std::is_same_v<Stored, float>) {
        copy[i] = rounded;
      } else {
        copy[i] = static_cast<uint16_t>(math::reinterpret_bits<uint32_t>(rounded) >> 16);
      }
    }
  });
  return copy;
}

TileFunction bf16_multiplier(const Gemm& whole) {
  thread_local std::map<std::tuple<bool, bool, bool>, OneDnnProduct> known;
  const OneDnnProduct::Form form{whole.a.transposed, whole.b.transposed, /*is_bf16=*/true,
                                 whole.accumulate};
  const OneDnnProduct& product =
      known.try_emplace({form.transpose_a, form.transpose_b, form.accumulate}, form).first->second;
  return [&product, a = rounded_copy<uint16_t>(whole.a, whole.m, whole.k),
          b = rounded_copy<uint16_t>(whole.b, whole.k, whole.n)](const GemmTile& tile) {
    return product.run(tile.part, a + row_offset(tile.part.a, tile.row),
                       b + column_offset(tile.part.b, tile.column));
  };
}

/// sgemm is slow to read a transposed factor in tiles, above all if its rows are not aligned.
bool is_worth_packing(const Gemm& product) {
  constexpr int64_t kFewestRows = 32;
  return product.b.transposed && !product.a.transposed && product.m >= kFewestRows &&
         product.n >= PackedMatrix::kPanelWidth / 2 && product.k > 0;
}

void multiply_packed(const Gemm& whole, const std::function<void(const GemmTile&)>& finish) {
  constexpr int64_t kFloatsInCache = 1 << 17;  // The rows of a stay there while the panels pass.
  constexpr int64_t kWidth = PackedMatrix::kPanelWidth;
  const PackedMatrix b(Stream::of(Device::kCpu), whole.b, whole.k, whole.n);
  const int64_t down = divide_up(whole.m, std::clamp<int64_t>(kFloatsInCache / whole.k, 24, 192));
  const int64_t across = divide_up(whole.n, kWidth);
  for_each(down * across, whole.m / down * kWidth * whole.k, [&](int64_t index) {
    const int64_t row = index / across * whole.m / down;
    const int64_t height = (index / across + 1) * whole.m / down - row;
    const int64_t panel = index % across;
    b.multiply(panel, {height, whole.a.data + row * whole.a.stride, whole.a.stride,
                       whole.c + row * whole.c_stride, whole.c_stride, whole.accumulate});
    if (finish) finish(tile_at(whole, row, panel * kWidth, {height, kWidth}));
  });
}

}  // namespace

void for_each_tile(const Gemm& whole, const TileFunction& multiply) {
  if (whole.m == 0 || whole.n == 0) return;
  const TileSize size = tile_size(whole);
  const int64_t across = divide_up(whole.n, size.width);
  std::atomic<bool> failed = false;
  for_each(divide_up(whole.m, size.height) * across, size.height * size.width * whole.k,
           [&](int64_t index) {
             if (!multiply(tile_at(whole, index / across * size.height, index % across * size.width,
                                   size)))
               failed = true;
           });
  if (failed) {
    throw RuntimeError("oneDNN failed to multiply [{0}, {1}] by [{1}, {2}]", whole.m, whole.k,
                       whole.n);
  }
}

void gemm(const Gemm& product, const std::function<void(const GemmTile&)>& finish) {
  Gemm whole = product;
  const bool is_bf16 = whole.precision == Precision::kBf16 && whole.k > 0;
  if (!is_bf16 && is_worth_packing(whole)) {
    multiply_packed(whole, finish);
    return;
  }
  TileFunction multiply = multiply_in_f32;
  if (is_bf16) {
    if (has_bf16_instructions()) {
      multiply = bf16_multiplier(whole);
    } else {
      whole.a.data = rounded_copy<float>(whole.a, whole.m, whole.k);
      whole.b.data = rounded_copy<float>(whole.b, whole.k, whole.n);
    }
  }
  for_each_tile(whole, [&](const GemmTile& tile) {
    if (!multiply(tile)) return false;
    if (finish) finish(tile);
    return true;
  });
}

bool has_bf16_instructions() {
  return instruction_set() == InstructionSet::kAvx512 && onednn_uses(dnnl_cpu_isa_avx512_core_bf16);
}

std::string onednn_version() {
  const dnnl_version_t& version = *dnnl_version();
  return fmt::format("{}.{}.{}", version.major, version.minor, version.patch);
}

std::string describe_instructions() {
  std::string name(to_string(instruction_set()));
  if (instruction_set() == InstructionSet::kBaseline) return name;
  const bool is_wide = instruction_set() == InstructionSet::kAvx512;
  if (!onednn_uses(is_wide ? dnnl_cpu_isa_avx512_core : dnnl_cpu_isa_avx2))
    return name + " but not in oneDNN";
  if (onednn_uses(dnnl_cpu_isa_avx512_core_amx)) return name + " and AMX";
  return has_bf16_instructions() ? name + " and BF16" : name;
}

}  // namespace lockstep::cpu
