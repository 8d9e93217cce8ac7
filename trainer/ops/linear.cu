#include "trainer/kernels/launch.cuh"
#include "trainer/ops/linear.h"

// cuBLASLt cannot read a count from device memory, so a GEMM runs over all rows of the capacity.

namespace lockstep {
namespace {

/// A sum over rows would take in whatever the rows past the count hold. They belong to no value,
/// so they are cleared, by a few blocks that begin at the count.
template <class T>
void zero_unused_rows(Stream& stream, const Tensor& a, const Tensor& b) {
  constexpr int64_t kRowsAtOnce = 16;
  const RowCount rows = gpu::rows_of(a);
  auto* left = a.data<T>();
  auto* right = b.data<T>();
  const int64_t left_width = a.width();
  const int64_t right_width = b.width();
  gpu::for_each(stream, {kRowsAtOnce}, left_width + right_width,
                [=] __device__(int64_t first, int64_t j) {
                  T* column = j < left_width ? left + j : right + (j - left_width);
                  const int64_t width = j < left_width ? left_width : right_width;
                  for (int64_t row = rows.get() + first; row < rows.capacity; row += kRowsAtOnce)
                    column[row * width] = 0.0F;
                });
}

template <class T>
void run_epilogue(Stream& stream, const Tensor& output, Epilogue epilogue) {
  const auto* bias = static_cast<const T*>(epilogue.bias);
  const Activation kind = epilogue.activation;
  auto* out = output.data<T>();
  const int64_t width = output.width();
  gpu::for_each(stream, gpu::rows_of(output), width, [=] __device__(int64_t row, int64_t j) {
    const float sum = out[row * width + j];
    out[row * width + j] = activated(kind, bias != nullptr ? sum + bias[j] : sum);
  });
}

}  // namespace

void MatMul::cuda(const KernelArgs& k) const {
  const Extent& rows = k.in[0].spec().rows;
  if (transpose_a && rows.is_varying())
    with_float_type(k.in[0], [&]<class T>() { zero_unused_rows<T>(k.stream, k.in[0], k.in[1]); });
  gpu::gemm(k.stream, as_gemm(k.in[0], k.in[1], k.out[0], rows.capacity()));
}

void FusedLinear::cuda(const KernelArgs& k) const {
  const Gemm gemm = product().as_gemm(k.in[0], k.in[1], k.out[0], k.in[0].spec().rows.capacity());
  const bool is_safe = activation != Activation::kRelu || may_lose_nan;
  if (is_safe && gpu::gemm_with_epilogue(k.stream, gemm, epilogue(k.in))) return;
  gpu::gemm(k.stream, gemm);
  with_float_type(k.out[0],
                  [&]<class T>() { run_epilogue<T>(k.stream, k.out[0], epilogue(k.in)); });
}

}  // namespace lockstep
