#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/dtype.h"
#include "trainer/kernels/math.h"
#include "trainer/tensor/memory.h"

namespace lockstep {

/// Of a GEMM's operands. Its sums are always F32.
enum class Precision {
  kF32,
  /// F32, which a GPU's tensor cores may round to ten bits of mantissa.
  kTf32,
  kBf16,
};

constexpr std::array<std::string_view, 3> names_of(Precision /*unused*/) {
  return {"FP32", "TF32", "BF16"};
}

constexpr DType operand_type(Precision precision) {
  return precision == Precision::kBf16 ? DType::kBf16 : DType::kF32;
}

/// A row-major matrix in a device's memory, to be read as it is or transposed.
struct MatrixView {
  const void* data = nullptr;
  /// Elements from one stored row to the next.
  int64_t stride = 0;
  bool transposed = false;

  /// The part that starts at this row and column, as it is read.
  MatrixView from(int64_t row, int64_t column, DType dtype) const {
    const int64_t first = transposed ? column * stride + row : row * stride + column;
    return {static_cast<const std::byte*>(data) + first * size_of(dtype), stride, transposed};
  }
};

/// What is done to a GEMM's sums before they are stored.
struct Epilogue {
  /// Added to each row, unless it is null. It has the result's type.
  const void* bias = nullptr;
  Activation activation = Activation::kNone;
};

/// c[m, n] = a[m, k] b[k, n], added to c if `accumulate` is set.
struct Gemm {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  MatrixView a;
  MatrixView b;
  void* c = nullptr;
  int64_t c_stride = 0;
  /// Only for an F32 result.
  bool accumulate = false;
  Precision precision = Precision::kF32;
  /// BF16 only with such operands.
  DType c_type = DType::kF32;
};

namespace cpu {

/// Its bits do not depend on the thread count, as those of a threaded sgemm do.
void gemm(const Gemm& product, const Epilogue& epilogue = {});

/// For oneDNN: cuts a GEMM by its shape alone, and calls `multiply(tile, its first column)` for
/// each tile, with oneDNN held to the calling thread. `multiply` returns false if oneDNN failed.
void for_each_tile(const Gemm& whole, const std::function<bool(const Gemm&, int64_t)>& multiply);

/// Holds oneDNN, which obeys OpenMP, to this thread, and then gives the thread its setting back.
class OneDnnOnOneThread {
 public:
  OneDnnOnOneThread();
  OneDnnOnOneThread(const OneDnnOnOneThread&) = delete;
  OneDnnOnOneThread& operator=(const OneDnnOnOneThread&) = delete;
  ~OneDnnOnOneThread();

 private:
  int before_;
};

/// Without them, BF16 operands are widened, and a GEMM is no faster than in F32.
bool has_bf16_instructions();

/// Names all that decides which code runs, ours and oneDNN's, and so how sums round.
std::string describe_instructions();

/// Such as "2.6.3".
std::string onednn_version();

}  // namespace cpu

namespace gpu {

/// Through cuBLASLt, which chooses the algorithm from the shape and the alignment, never by timing.
void gemm(Stream& stream, const Gemm& product);

/// Returns false, and does nothing, if cuBLASLt has no kernel for this GEMM with this epilogue. Its
/// ReLU may turn a NaN into 0.
[[nodiscard]] bool gemm_with_epilogue(Stream& stream, const Gemm& product,
                                      const Epilogue& epilogue);

/// Of the library that is loaded, such as "13.1.0".
std::string cublas_version();

}  // namespace gpu
}  // namespace lockstep
