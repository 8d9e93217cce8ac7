#include "trainer/ops/recurrence.h"
#include "trainer/ops/recurrent_loop.h"
#include "trainer/tensor/launch.cuh"

namespace lockstep {
namespace {

template <class CellStep>
struct OneUnit {
  CellStep cell;
  __device__ void operator()(int64_t place, int64_t unit) const { cell(place, unit, unit + 1); }
};

struct OnGpu {
  Stream& stream;

  void gemm(const Gemm& product) const { gpu::gemm(stream, product); }

  template <class CellStep>
  void for_each_unit(const CellStep& cell) const {
    gpu::for_each(stream, {cell.step.count}, cell.units, OneUnit<CellStep>{cell});
  }
};

}  // namespace

void Recurrence::cuda(const KernelArgs& k) const { run_recurrence(*this, k, OnGpu{k.stream}); }

void RecurrenceGrad::cuda(const KernelArgs& k) const {
  run_recurrence_grad(*this, k, OnGpu{k.stream});
}

}  // namespace lockstep
