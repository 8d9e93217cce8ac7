#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include "trainer/kernels/math.h"
#include "trainer/tensor/memory.h"

namespace lockstep {

/// A row-major matrix in a device's memory, to be read as it is or transposed.
struct MatrixView {
  const float* data = nullptr;
  /// Elements from one stored row to the next.
  int64_t stride = 0;
  bool transposed = false;
};

/// c[m, n] = a[m, k] b[k, n], added to c if `accumulate` is set.
struct Gemm {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  MatrixView a;
  MatrixView b;
  float* c = nullptr;
  int64_t c_stride = 0;
  bool accumulate = false;
  Precision precision = matmul_precision();
};

namespace cpu {

/// The part of a product that computes the block of c that starts at this row and column.
struct GemmTile {
  Gemm part;
  int64_t row = 0;
  int64_t column = 0;
};

/// Cuts a product by its shape alone, and runs each tile on one thread. So the bits do not depend
/// on the thread count, as those of a threaded sgemm do. `multiply` returns false if oneDNN failed.
void for_each_tile(const Gemm& whole, const std::function<bool(const GemmTile&)>& multiply);

/// `finish` gets each tile while its results are still in the cache.
void gemm(const Gemm& product, const std::function<void(const GemmTile&)>& finish = nullptr);

/// On a CPU without such instructions, kBf16 rounds alike, and is slower than kF32.
bool has_bf16_instructions();

/// Names all that decides which code runs, ours and oneDNN's, and so how sums round.
std::string describe_instructions();
/// Such as "2.6.3".
std::string onednn_version();

}  // namespace cpu

namespace gpu {

/// Through cuBLASLt, which chooses the algorithm from the shape and the alignment, never by timing.
void gemm(Stream& stream, const Gemm& product);
/// Of the library that is loaded, such as "13.1.0".
std::string cublas_version();

}  // namespace gpu
}  // namespace lockstep

// What products on the GPU have beyond gemm.h.

namespace lockstep::gpu {

/// What cuBLASLt does to a product before it stores it.
struct Epilogue {
  /// Added to each row, unless it is null.
  const float* bias = nullptr;
  /// After the bias. cuBLASLt does not promise to pass a NaN on.
  bool relu = false;
};

/// Returns false, and does nothing, if cuBLASLt has no kernel for this product with this epilogue.
[[nodiscard]] bool gemm_with_epilogue(Stream& stream, const Gemm& product,
                                      const Epilogue& epilogue);

/// A copy in bfloat16 of a matrix that is stored as [rows, columns], in the stream's scratch
/// memory. Its rows are `copy_stride` elements apart.
const void* copy_as_bf16(Stream& stream, const MatrixView& matrix, int64_t rows, int64_t columns,
                         int64_t copy_stride);

}  // namespace lockstep::gpu
