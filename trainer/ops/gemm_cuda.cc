#include <cublasLt.h>

#include <array>
#include <map>

#include "base/cuda_check.h"
#include "base/shared_library.h"
#include "trainer/ops/gemm.h"

namespace lockstep::gpu {
namespace {

constexpr size_t kWorkspaceBytes = size_t{32} << 20;

struct CublasLt {
  SharedLibrary library{fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR),
                        "install cuBLAS, or add its folder to LD_LIBRARY_PATH"};
  LOCKSTEP_IMPORT(library, cublasLtCreate);
  LOCKSTEP_IMPORT(library, cublasLtGetStatusString);
  LOCKSTEP_IMPORT(library, cublasLtMatmulDescCreate);
  LOCKSTEP_IMPORT(library, cublasLtMatmulDescSetAttribute);
  LOCKSTEP_IMPORT(library, cublasLtMatrixLayoutCreate);
  LOCKSTEP_IMPORT(library, cublasLtMatmulPreferenceCreate);
  LOCKSTEP_IMPORT(library, cublasLtMatmulPreferenceSetAttribute);
  LOCKSTEP_IMPORT(library, cublasLtMatmulAlgoGetHeuristic);
  LOCKSTEP_IMPORT(library, cublasLtMatmul);
};

/// cuBLAS is column-major, so it is asked for c' = b' a'. Its operand A is our b.
struct Plan {
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatrixLayout_t a = nullptr;
  cublasLtMatrixLayout_t b = nullptr;
  cublasLtMatrixLayout_t c = nullptr;
  cublasLtMatmulHeuristicResult_t choice = {};
};

/// Lives as long as the process. Row counts are capacities, or at most a batch's sequences, so
/// there are few plans to keep.
class Multiplier {
 public:
  Multiplier() {
    check(api_.cublasLtCreate(&handle_));
    check(api_.cublasLtMatmulPreferenceCreate(&preference_));
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
  }

  void run(Stream& stream, const Gemm& g) {
    const Plan& plan = plan_for(g);
    const float alpha = 1;
    const float beta = g.accumulate ? 1 : 0;
    check(api_.cublasLtMatmul(handle_, plan.operation, &alpha, g.b.data, plan.b, g.a.data, plan.a,
                              &beta, g.c, plan.c, g.c, plan.c, &plan.choice.algo, workspace_.get(),
                              kWorkspaceBytes, static_cast<cudaStream_t>(stream.native())));
  }

 private:
  void check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    throw RuntimeError("cuBLASLt failed: {}", api_.cublasLtGetStatusString(status));
  }

  template <class T>
  void prefer(cublasLtMatmulPreferenceAttributes_t attribute, T value) {
    check(api_.cublasLtMatmulPreferenceSetAttribute(preference_, attribute, &value, sizeof(value)));
  }

  /// For a matrix that is read as [rows, columns].
  cublasLtMatrixLayout_t layout(int64_t rows, int64_t columns, const MatrixView& view) const {
    if (!view.transposed) std::swap(rows, columns);
    cublasLtMatrixLayout_t created = nullptr;
    check(api_.cublasLtMatrixLayoutCreate(&created, CUDA_R_32F, rows, columns, view.stride));
    return created;
  }

  const Plan& plan_for(const Gemm& g) {
    const uintptr_t addresses = reinterpret_cast<uintptr_t>(g.a.data) |
                                reinterpret_cast<uintptr_t>(g.b.data) |
                                reinterpret_cast<uintptr_t>(g.c) | kMemoryAlignment;
    const auto alignment = static_cast<uint32_t>(addresses & -addresses);
    const Key key = {
        g.m,        g.n,        g.k,       g.a.stride,
        g.b.stride, g.c_stride, alignment, (g.a.transposed ? 2 : 0) + (g.b.transposed ? 1 : 0)};
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;

    Plan plan{.a = layout(g.m, g.k, g.a),
              .b = layout(g.k, g.n, g.b),
              .c = layout(g.m, g.n, {.stride = g.c_stride})};
    check(api_.cublasLtMatmulDescCreate(&plan.operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    for (const auto& [attribute, view] : {std::pair{CUBLASLT_MATMUL_DESC_TRANSA, g.b},
                                          std::pair{CUBLASLT_MATMUL_DESC_TRANSB, g.a}}) {
      const cublasOperation_t form = view.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
      check(api_.cublasLtMatmulDescSetAttribute(plan.operation, attribute, &form, sizeof(form)));
    }
    for (const auto attribute :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(attribute, alignment);
    }
    int choices = 0;
    check(api_.cublasLtMatmulAlgoGetHeuristic(handle_, plan.operation, plan.b, plan.a, plan.c,
                                              plan.c, preference_, 1, &plan.choice, &choices));
    if (choices == 0) check(CUBLAS_STATUS_NOT_SUPPORTED);
    return plans_[key] = plan;
  }

  using Key = std::array<int64_t, 8>;

  CublasLt api_;
  cublasLtHandle_t handle_ = nullptr;
  cublasLtMatmulPreference_t preference_ = nullptr;
  Memory workspace_ = allocate(Device::kCuda, kWorkspaceBytes);
  std::map<Key, Plan> plans_;
};

}  // namespace

void gemm(Stream& stream, const Gemm& product) {
  if (product.m == 0 || product.n == 0) return;
  if (product.k > 0) {
    static Multiplier multiplier;
    multiplier.run(stream, product);
  } else if (!product.accumulate) {
    check_cuda(
        cudaMemset2DAsync(product.c, product.c_stride * sizeof(float), 0, product.n * sizeof(float),
                          product.m, static_cast<cudaStream_t>(stream.native())),
        "clear a matrix");
  }
}

}  // namespace lockstep::gpu
