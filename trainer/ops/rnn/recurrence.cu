#include "trainer/kernels/backend.cuh"
#include "trainer/ops/rnn/cells.h"
#include "trainer/ops/rnn/cooperative_grid.cuh"
#include "trainer/ops/rnn/persistent_rnn.h"
#include "trainer/ops/rnn/recurrence.h"

namespace lockstep {
namespace {

template <class CellStep>
struct OneUnit {
  CellStep cell;
  __device__ void operator()(int64_t place, int64_t unit) const { cell(place, unit, unit + 1); }
};

/// For sizes that have no resident plan. Its launches follow the lengths, which the host reads.
struct StepByStep {
  Stream& stream;

  void gemm(Gemm product) const {
    // BF16 would round all of weight_hh again at every step, which costs more than it saves.
    if (product.precision == Precision::kBf16) product.precision = Precision::kTf32;
    gpu::gemm(stream, product);
  }

  template <class CellStep>
  void for_each_unit(const CellStep& cell) const {
    gpu::for_each(stream, {cell.step.count}, cell.units, OneUnit<CellStep>{cell});
  }
};

std::optional<gpu::PersistentPlan> persistent_plan(const Recurrence& op, const Specs& in) {
  return gpu::plan_persistent(gpu::PersistentPlan::Pass::kForward, op.cell, in[1].width(),
                              in[0].levels.back().sequences().capacity(), gpu::persistent_limits());
}

std::optional<gpu::PersistentPlan> persistent_plan(const RecurrenceGrad& op, const Specs& in) {
  return gpu::plan_persistent(gpu::PersistentPlan::Pass::kBackward, op.cell, in[1].width(),
                              in[2].levels.back().sequences().capacity(), gpu::persistent_limits());
}

/// Returns false, and does nothing, if there is no plan.
template <class Definition>
bool run_persistent(const Definition& op, const KernelArgs& k) {
  const std::optional<gpu::PersistentPlan> plan = persistent_plan(op, specs_of(k.in));
  if (!plan) return false;
  gpu::launch_cooperative(k.stream,
                          gpu::prepare_persistent(gpu::DeviceBackend{k.stream}, *plan, op, k));
  return true;
}

}  // namespace

bool Recurrence::cuda_is_capturable(const Specs& in) const {
  return persistent_plan(*this, in).has_value();
}

void Recurrence::cuda(const KernelArgs& k) const {
  if (!run_persistent(*this, k)) run_recurrence(*this, k, StepByStep{k.stream});
}

bool RecurrenceGrad::cuda_is_capturable(const Specs& in) const {
  return persistent_plan(*this, in).has_value();
}

void RecurrenceGrad::cuda(const KernelArgs& k) const {
  if (!run_persistent(*this, k)) run_recurrence_grad(*this, k, StepByStep{k.stream});
}

}  // namespace lockstep
