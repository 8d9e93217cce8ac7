// This file alone is compiled with contraction, which makes each `sum += a * b` one instruction.

#include "trainer/kernels/packed_matrix.h"

#include <cstring>

#include "trainer/kernels/parallel.h"

namespace lockstep::cpu {
namespace {

constexpr int64_t kPanel = PackedMatrix::kPanelWidth;
constexpr int kMostRows = 6;

template <int Lanes>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from an alias in a template.
  typedef float Type __attribute__((vector_size(Lanes * sizeof(float))));
};

/// A block of c that stays in registers while k runs.
template <int Lanes, int Vectors, int Rows>
void multiply_tile(const float* b, int64_t k, const PackedMatrix::Rows& rows, int64_t columns) {
  using Vector = typename VectorOf<Lanes>::Type;
  constexpr int64_t kWidth = int64_t{Lanes} * Vectors;
  float staging[Rows][kWidth];  // For a tile that juts out of c.
  const bool is_whole = columns == kWidth;
  const auto row_of_c = [&](int64_t r) { return rows.c + r * rows.c_stride; };
  const auto home = [&](int64_t r, int64_t v) {
    return (is_whole ? row_of_c(r) : staging[r]) + v * Lanes;
  };
  for (int64_t r = 0; r < Rows && rows.accumulate && !is_whole; ++r) {
    std::fill(std::copy_n(row_of_c(r), columns, staging[r]), staging[r] + kWidth, 0.0F);
  }

  constexpr int64_t kSums = int64_t{Rows} * Vectors;
  Vector sums[kSums];
#pragma GCC unroll 24
  for (int64_t at = 0; at < kSums; ++at) {
    Vector before = {};
    if (rows.accumulate) std::memcpy(&before, home(at / Vectors, at % Vectors), sizeof(Vector));
    sums[at] = before;
  }
  for (int64_t i = 0; i < k; ++i) {
#pragma GCC unroll 24
    for (int64_t at = 0; at < kSums; ++at) {
      Vector factors;
      std::memcpy(&factors, b + i * kPanel + at % Vectors * Lanes, sizeof(Vector));
      sums[at] += rows.a[at / Vectors * rows.a_stride + i] * factors;
    }
  }
#pragma GCC unroll 24
  for (int64_t at = 0; at < kSums; ++at) {
    const Vector after = sums[at];
    std::memcpy(home(at / Vectors, at % Vectors), &after, sizeof(Vector));
  }
  for (int64_t r = 0; r < Rows && !is_whole; ++r) std::copy_n(staging[r], columns, row_of_c(r));
}

template <int Lanes, int Vectors>
void multiply_strip(const float* b, int64_t k, PackedMatrix::Rows rows, int64_t columns) {
  // Even tiles, since one of a row or two would wait for its own sums.
  for (int64_t tiles = (rows.count + kMostRows - 1) / kMostRows; tiles > 0; --tiles) {
    const int64_t height = rows.count / tiles;
    switch (height) {
      case 1: multiply_tile<Lanes, Vectors, 1>(b, k, rows, columns); break;
      case 2: multiply_tile<Lanes, Vectors, 2>(b, k, rows, columns); break;
      case 3: multiply_tile<Lanes, Vectors, 3>(b, k, rows, columns); break;
      case 4: multiply_tile<Lanes, Vectors, 4>(b, k, rows, columns); break;
      case 5: multiply_tile<Lanes, Vectors, 5>(b, k, rows, columns); break;
      default: multiply_tile<Lanes, Vectors, kMostRows>(b, k, rows, columns);
    }
    rows.count -= height;
    rows.a += height * rows.a_stride;
    rows.c += height * rows.c_stride;
  }
}

/// Six rows of `Vectors` sums must fit the registers, with one row of b.
template <int Lanes, int Vectors>
void multiply_panel(const float* b, int64_t k, PackedMatrix::Rows rows, int64_t columns) {
  for (int64_t width = 0; columns > 0; columns -= width, b += width, rows.c += width) {
    width = std::min<int64_t>(columns, int64_t{Lanes} * Vectors);
    if (width > Lanes) {
      multiply_strip<Lanes, Vectors>(b, k, rows, width);
    } else {
      multiply_strip<Lanes, 1>(b, k, rows, width);
    }
  }
}

/// Writes source[rows, k] as the first columns of panel[k, kPanel].
void transpose(const float* source, int64_t stride, int64_t rows, int64_t k, float* panel) {
  using Four = VectorOf<4>::Type;
  const auto load = [&](int64_t row, int64_t i) {
    Four values;
    std::memcpy(&values, source + row * stride + i, sizeof(values));
    return values;
  };
  const auto low = [](Four a, Four b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto high = [](Four a, Four b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
  const auto turn_square = [&](int64_t row, int64_t i) {
    const Four in[] = {load(row, i), load(row + 1, i), load(row + 2, i), load(row + 3, i)};
    const Four even[] = {low(in[0], in[2]), high(in[0], in[2])};
    const Four odd[] = {low(in[1], in[3]), high(in[1], in[3])};
    for (int64_t j = 0; j < 4; ++j) {
      const Four out = j % 2 == 0 ? low(even[j / 2], odd[j / 2]) : high(even[j / 2], odd[j / 2]);
      std::memcpy(panel + (i + j) * kPanel + row, &out, sizeof(out));
    }
  };
  constexpr int64_t kLine = 16;  // Each line that is written is filled while it is in the cache.
  const int64_t whole_rows = rows / kLine * kLine;
  const int64_t whole_k = k / 4 * 4;
  for (int64_t top = 0; top < whole_rows; top += kLine) {
    for (int64_t i = 0; i < whole_k; i += 4) {
      for (int64_t row = top; row < top + kLine; row += 4) turn_square(row, i);
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = row < whole_rows ? whole_k : 0; i < k; ++i)
      panel[i * kPanel + row] = source[row * stride + i];
  }
}

}  // namespace

PackedMatrix::PackedMatrix(Stream& stream, MatrixView b, int64_t k, int64_t n)
    : k_(k), n_(n), panels_(stream.scratch<float>((n + kPanel - 1) / kPanel * kPanel * k)) {
  for_each((n + kPanel - 1) / kPanel, kPanel * k, [=, panels = panels_](int64_t panel) {
    const int64_t first = panel * kPanel;
    const int64_t columns = std::min(kPanel, n - first);
    float* packed = panels + first * k;
    if (columns < kPanel) std::fill_n(packed, kPanel * k, 0.0F);
    if (!b.transposed) {
      for (int64_t i = 0; i < k; ++i) {
        for (int64_t j = 0; j < columns; ++j)
          packed[i * kPanel + j] = b.data[i * b.stride + first + j];
      }
      return;
    }
    transpose(b.data + first * b.stride, b.stride, columns, k, packed);
  });
}

void PackedMatrix::multiply(int64_t panel, const Rows& rows) const {
  const int64_t first = panel * kPanel;
  const int64_t columns = std::min(kPanel, n_ - first);
  Rows shifted = rows;
  shifted.c += first;
  with_vector_width([&]<int Lanes>() {
    multiply_panel<Lanes, Lanes == 16 ? 4 : 2>(panels_ + first * k_, k_, shifted, columns);
  });
}

}  // namespace lockstep::cpu
