#include "trainer/kernels/launch.cuh"
#include "trainer/ops/dropout.h"
#include "trainer/ops/dropout_mask.h"

namespace lockstep {
namespace {

template <class T>
void apply_mask(DropoutMask<T> mask, const KernelArgs& k) {
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), mask.blocks_per_row(),
                [=] __device__(int64_t row, int64_t block) { mask.apply_to_block(row, block); });
}

}  // namespace

void NextMask::cuda(const KernelArgs& k) const {
  auto* state = k.in[0].data<int64_t>();
  auto* name = k.out[0].data<int64_t>();
  gpu::for_each(k.stream, {1}, 1, [=] __device__(int64_t /*row*/, int64_t /*column*/) {
    take_next_mask(state, name);
  });
}

void Dropout::cuda(const KernelArgs& k) const {
  with_float_type(k.in[0], [&]<class T>() { apply_mask(DropoutMask<T>(rate, k), k); });
}

}  // namespace lockstep
