#pragma once

#include <memory>

#include "trainer/kernels/gemm.h"
#include "trainer/kernels/math.h"

namespace lockstep::cpu {

/// oneDNN's matmul with its sizes left open, so that one serves every batch and every tile.
class OneDnnProduct {
 public:
  struct Form {
    bool transpose_a = false;
    bool transpose_b = false;
    /// Whether a and b hold bfloat16. The result is F32 either way.
    bool is_bf16 = false;
    bool accumulate = false;
    bool has_bias = false;
    Activation activation = Activation::kNone;
  };

  /// Throws a RuntimeError if oneDNN has no such product for this CPU.
  explicit OneDnnProduct(Form form);

  /// On the calling thread, with `a` and `b` in the place of the data of `sizes`, whose k must not
  /// be 0. Returns false if oneDNN failed.
  [[nodiscard]] bool run(const Gemm& sizes, const void* a, const void* b,
                         const float* bias = nullptr) const;

 private:
  struct Primitive;

  Form form_;
  std::shared_ptr<const Primitive> primitive_;
};

}  // namespace lockstep::cpu
