#include <cooperative_groups.h>

#include "trainer/kernels/backend.cuh"
#include "trainer/ops/rnn/persistent_rnn.h"

// CUDA runs all blocks of a cooperative launch at once or refuses it, so they may wait for each
// other. They wait for nothing else, and so a kernel beside them, NCCL's or another process's, can
// delay them but not deadlock them.

namespace lockstep::gpu {
namespace {

/// The Grid of persistent_rnn.h.
struct CooperativeGrid {
  struct Block {
    __device__ int index() const { return static_cast<int>(blockIdx.x); }
    __device__ Quad* shared() const { return dynamic_shared<Quad>(); }
    template <class Body>
    __device__ void each_thread(const Body& body) const {
      gpu::each_thread(body);
    }
  };

  template <class Body>
  __device__ void each_block(const Body& body) const {
    gpu::each_block(cooperative_groups::this_grid(), [&] { body(Block()); });
  }
};

template <class Program>
__global__ void __launch_bounds__(PersistentMatrix::kThreads, 1)
    cooperative_kernel(Program program) {
  program(CooperativeGrid());
}

/// `most_shared_bytes` is the same in every call, so that graphs captured with other plans stay
/// valid.
template <class Program>
cudaError_t launch_cooperative(cudaStream_t stream, const Program& program, int blocks,
                               size_t shared_bytes, size_t most_shared_bytes) {
  check_cuda(cudaFuncSetAttribute(reinterpret_cast<const void*>(&cooperative_kernel<Program>),
                                  cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  static_cast<int>(most_shared_bytes)),
             "reserve shared memory");
  cudaLaunchAttribute cooperative = {};
  cooperative.id = cudaLaunchAttributeCooperative;
  cooperative.val.cooperative = 1;
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(PersistentMatrix::kThreads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = stream;
  config.attrs = &cooperative;
  config.numAttrs = 1;
  return cudaLaunchKernelEx(&config, cooperative_kernel<Program>, program);
}

struct Idle {
  __device__ void operator()(const CooperativeGrid& /*grid*/) const {}
};

/// The launch bounds and a block's shared memory allow one block on each multiprocessor. But a
/// process may not have them all, as under MPS, and only a trial launch tells.
PersistentLimits find_limits() {
  int device = 0;
  check_cuda(cudaGetDevice(&device), "find the GPU");
  const auto ask = [&](cudaDeviceAttr attribute) {
    int value = 0;
    check_cuda(cudaDeviceGetAttribute(&value, attribute, device), "describe the GPU");
    return value;
  };
  if (ask(cudaDevAttrCooperativeLaunch) == 0) return {};
  const PersistentLimits limits{ask(cudaDevAttrMultiProcessorCount),
                                static_cast<size_t>(ask(cudaDevAttrMaxSharedMemoryPerBlockOptin))};
  const cudaError_t status =
      launch_cooperative(native(Stream::of(Device::kCuda)), Idle(), limits.blocks,
                         limits.shared_bytes, limits.shared_bytes);
  if (status != cudaErrorCooperativeLaunchTooLarge) {
    check_cuda(status, "launch a cooperative kernel");
    return limits;
  }
  cudaGetLastError();
  return {};
}

template <class CellStep>
struct OneUnit {
  CellStep cell;

  __device__ void operator()(int64_t place, int64_t unit) const { cell(place, unit, unit + 1); }
};

/// For sizes that have no persistent plan. Its launches follow the lengths, which the host reads.
struct StepByStep {
  Stream& stream;
  Precision precision;

  void gemm(Gemm product) const {
    // The states are F32, and TF32 keeps more of their bits than BF16 would.
    if (precision != Precision::kF32) product.precision = Precision::kTf32;
    gpu::gemm(stream, product);
  }

  template <class CellStep>
  void for_each_unit(const CellStep& cell) const {
    for_each(stream, {cell.step.count}, cell.units, OneUnit<CellStep>{cell});
  }
};

std::optional<PersistentPlan> plan_of(const Recurrence& op, const Specs& in) {
  return plan_persistent(PersistentPlan::Pass::kForward, op.cell, in[1].width(),
                         in[0].levels.back().sequences().capacity(), op.precision,
                         persistent_limits());
}

std::optional<PersistentPlan> plan_of(const RecurrenceGrad& op, const Specs& in) {
  return plan_persistent(PersistentPlan::Pass::kBackward, op.cell, in[1].width(),
                         in[2].levels.back().sequences().capacity(), op.precision,
                         persistent_limits());
}

template <class T, class Definition>
void run_pass(const Definition& op, const KernelArgs& k) {
  if (const std::optional<PersistentPlan> plan = plan_of(op, specs_of(k.in))) {
    const auto program = prepare_persistent<T>(DeviceBackend{k.stream}, *plan, op, k);
    check_cuda(launch_cooperative(native(k.stream), program, plan->blocks(),
                                  plan->matrix.shared_bytes(), persistent_limits().shared_bytes),
               "launch a cooperative kernel");
  } else if constexpr (std::is_same_v<Definition, Recurrence>) {
    run_recurrence<T>(op, k, StepByStep{k.stream, op.precision});
  } else {
    run_recurrence_grad<T>(op, k, StepByStep{k.stream, op.precision});
  }
}

}  // namespace

PersistentLimits persistent_limits() {
  static const PersistentLimits limits = find_limits();
  return limits;
}

}  // namespace lockstep::gpu

namespace lockstep {

bool Recurrence::cuda_is_capturable(const Specs& in) const {
  return gpu::plan_of(*this, in).has_value();
}

void Recurrence::cuda(const KernelArgs& k) const {
  with_float_type(k.in[0], [&]<class T>() { gpu::run_pass<T>(*this, k); });
}

bool RecurrenceGrad::cuda_is_capturable(const Specs& in) const {
  return gpu::plan_of(*this, in).has_value();
}

void RecurrenceGrad::cuda(const KernelArgs& k) const {
  with_float_type(k.in[0], [&]<class T>() { gpu::run_pass<T>(*this, k); });
}

}  // namespace lockstep
