#include "trainer/ops/matmul.h"
#include "trainer/tensor/launch.cuh"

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

}  // namespace lockstep
