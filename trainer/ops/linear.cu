#include "trainer/kernels/gemm.h"
#include "trainer/kernels/launch.cuh"
#include "trainer/kernels/math.h"
#include "trainer/ops/linear.h"

namespace lockstep {
namespace {

/// The rows between the count and the capacity belong to no value, so any kernel may write them.
void zero_unused_rows(Stream& stream, const Tensor& tensor) {
  if (!tensor.spec().rows.is_varying()) return;
  const RowCount rows = gpu::rows_of(tensor);
  const int64_t width = tensor.width();
  auto* values = tensor.data<float>();
  gpu::for_each(stream, {rows.capacity}, width, [=] __device__(int64_t row, int64_t j) {
    if (row >= rows.get()) values[row * width + j] = 0;
  });
}

}  // namespace

// cuBLAS cannot read a count from device memory, so it runs at capacity.
void MatMul::cuda(const KernelArgs& k) const {
  if (transpose_a) {
    zero_unused_rows(k.stream, k.in[0]);
    zero_unused_rows(k.stream, k.in[1]);
  }
  gpu::gemm(k.stream, as_gemm(k.in[0], k.in[1], k.out[0], k.in[0].spec().rows.capacity()));
}

// An epilogue also runs over the unused rows of the capacity, and leaves the bias in them. They
// belong to no value, and a product that sums over rows clears them first.
void FusedLinear::cuda(const KernelArgs& k) const {
  const Gemm product = kProduct.as_gemm(k.in[0], k.in[1], k.out[0], gpu::rows_of(k.in[0]).capacity);
  const float* bias = k.in.size() > 2 ? k.in[2].data<float>() : nullptr;
  const Activation kind = activation;
  const bool relu = kind == Activation::kRelu;
  if ((relu || kind == Activation::kNone) &&
      gpu::gemm_with_epilogue(k.stream, product, {bias, relu})) {
    return;
  }
  gpu::gemm(k.stream, product);
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), width, [=] __device__(int64_t row, int64_t j) {
    float* y = out + row * width;
    y[j] = activated(kind, bias != nullptr ? y[j] + bias[j] : y[j]);
  });
}

}  // namespace lockstep

namespace lockstep::gpu {

const void* copy_as_bf16(Stream& stream, const MatrixView& matrix, int64_t rows, int64_t columns,
                         int64_t copy_stride) {
  auto* copy = stream.scratch<uint16_t>(rows * copy_stride);
  for_each(stream, {rows}, copy_stride, [=] __device__(int64_t row, int64_t j) {
    const float value = j < columns ? matrix.data[row * matrix.stride + j] : 0.0F;
    const auto bits = math::reinterpret_bits<uint32_t>(rounded_factor(value, Precision::kBf16));
    copy[row * copy_stride + j] = static_cast<uint16_t>(bits >> 16);
  });
  return copy;
}

}  // namespace lockstep::gpu
