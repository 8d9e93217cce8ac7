#include "trainer/kernels/buffers.h"
#include "trainer/kernels/launch.cuh"
#include "trainer/kernels/pack.h"

namespace lockstep::gpu {
namespace {

struct AddTerms {
  const float* terms[kMostTerms];
  int count;
  float* out;

  __device__ void operator()(int64_t i, int64_t /*column*/) const {
    float sum = 0;
    // Unrolled, so that the arguments are not copied to local memory to be indexed.
    LOCKSTEP_GPU_UNROLL()
    for (int term = kMostTerms - 1; term >= 0; --term) {
      if (term < count) sum = term == count - 1 ? terms[term][i] : terms[term][i] + sum;
    }
    out[i] = sum;
  }
};

}  // namespace

void add_buffers(void* stream, std::span<float> out, std::span<const float* const> terms) {
  AddTerms body{.count = static_cast<int>(terms.size()), .out = out.data()};
  for (size_t i = 0; i < terms.size(); ++i) body.terms[i] = terms[i];
  const auto size = static_cast<int64_t>(out.size());
  launch_on(static_cast<cudaStream_t>(stream), blocks_for(size), for_each_kernel<AddTerms>,
            RowCount{size}, int64_t{1}, body);
}

void add_to_each(int32_t* to, const int32_t* from, int64_t count, int32_t shift) {
  for_each(Stream::of(Device::kCuda), {count}, 1,
           [=] __device__(int64_t i, int64_t /*column*/) { to[i] = from[i] + shift; });
}

}  // namespace lockstep::gpu
