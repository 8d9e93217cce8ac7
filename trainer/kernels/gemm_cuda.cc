#include <cublasLt.h>

#include <array>
#include <map>
#include <optional>

#include "base/cuda_check.h"
#include "base/process.h"
#include "trainer/kernels/gemm.h"

namespace lockstep::gpu {
namespace {

constexpr size_t kWorkspaceBytes = size_t{32} << 20;

struct CublasLt {
  SharedLibrary library{fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR),
                        "install cuBLAS, or add its folder to LD_LIBRARY_PATH"};
  LOCKSTEP_IMPORT(library, cublasLtGetVersion);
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

cudaDataType cuda_type(DType dtype) { return dtype == DType::kBf16 ? CUDA_R_16BF : CUDA_R_32F; }

cublasOperation_t form_of(const MatrixView& matrix) {
  return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

cublasLtEpilogue_t code_of(const Epilogue& epilogue) {
  if (epilogue.activation == Activation::kRelu)
    return epilogue.bias != nullptr ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  return epilogue.bias != nullptr ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

/// The largest power of two, up to kMemoryAlignment, that divides all the addresses.
uint32_t common_alignment(std::initializer_list<const void*> addresses) {
  uintptr_t bits = kMemoryAlignment;
  for (const void* address : addresses) bits |= reinterpret_cast<uintptr_t>(address);
  return static_cast<uint32_t>(bits & -bits);
}

/// cuBLAS is column-major, so it is asked for c' = b' a'. Its operand A is our b, and the bias that
/// it adds to each of its columns goes to each of our rows.
struct Plan {
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatrixLayout_t a = nullptr;
  cublasLtMatrixLayout_t b = nullptr;
  cublasLtMatrixLayout_t c = nullptr;
  /// Empty if the library has none.
  std::optional<cublasLtMatmulAlgo_t> algorithm;
};

/// Lives as long as the process. Row counts are capacities, or at most a batch's sequences, so
/// there are few plans to keep.
class Multiplier {
 public:
  static Multiplier& instance() {
    static Multiplier multiplier;
    return multiplier;
  }

  /// Returns false if the library has no algorithm.
  bool run(Stream& stream, const Gemm& g, const Epilogue& epilogue) {
    const Plan& plan = plan_for(g, epilogue);
    if (!plan.algorithm) return false;
    if (epilogue.bias != nullptr) set(plan, CUBLASLT_MATMUL_DESC_BIAS_POINTER, epilogue.bias);
    const float alpha = 1;
    const float beta = g.accumulate ? 1 : 0;
    check(api_.cublasLtMatmul(handle_, plan.operation, &alpha, g.b.data, plan.b, g.a.data, plan.a,
                              &beta, g.c, plan.c, g.c, plan.c, &*plan.algorithm, workspace_.get(),
                              kWorkspaceBytes, static_cast<cudaStream_t>(stream.native())));
    return true;
  }

 private:
  Multiplier() {
    check(api_.cublasLtCreate(&handle_));
    check(api_.cublasLtMatmulPreferenceCreate(&preference_));
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
  }

  void check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    throw RuntimeError("cuBLASLt failed: {}", api_.cublasLtGetStatusString(status));
  }

  template <class T>
  void prefer(cublasLtMatmulPreferenceAttributes_t attribute, T value) {
    check(api_.cublasLtMatmulPreferenceSetAttribute(preference_, attribute, &value, sizeof(value)));
  }

  template <class T>
  void set(const Plan& plan, cublasLtMatmulDescAttributes_t attribute, T value) const {
    check(api_.cublasLtMatmulDescSetAttribute(plan.operation, attribute,
                                              static_cast<const void*>(&value), sizeof(T)));
  }

  /// For a matrix that is read as [height, width].
  cublasLtMatrixLayout_t layout(DType dtype, const MatrixView& matrix, int64_t height,
                                int64_t width) const {
    if (matrix.transposed) std::swap(height, width);
    cublasLtMatrixLayout_t created = nullptr;
    check(
        api_.cublasLtMatrixLayoutCreate(&created, cuda_type(dtype), width, height, matrix.stride));
    return created;
  }

  const Plan& plan_for(const Gemm& g, const Epilogue& epilogue) {
    const uint32_t alignment = common_alignment({g.a.data, g.b.data, g.c, epilogue.bias});
    const Key key = {g.m,
                     g.n,
                     g.k,
                     g.a.stride,
                     g.b.stride,
                     g.c_stride,
                     form_of(g.a),
                     form_of(g.b),
                     alignment,
                     code_of(epilogue),
                     static_cast<int64_t>(g.precision),
                     static_cast<int64_t>(g.c_type)};
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;

    Plan plan{.a = layout(operand_type(g.precision), g.a, g.m, g.k),
              .b = layout(operand_type(g.precision), g.b, g.k, g.n),
              .c = layout(g.c_type, {g.c, g.c_stride}, g.m, g.n)};
    const cublasComputeType_t arithmetic =
        g.precision == Precision::kTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    check(api_.cublasLtMatmulDescCreate(&plan.operation, arithmetic, CUDA_R_32F));
    set(plan, CUBLASLT_MATMUL_DESC_TRANSA, form_of(g.b));
    set(plan, CUBLASLT_MATMUL_DESC_TRANSB, form_of(g.a));
    set(plan, CUBLASLT_MATMUL_DESC_EPILOGUE, code_of(epilogue));
    // The choice of algorithm takes the bias's alignment from its address.
    if (epilogue.bias != nullptr) set(plan, CUBLASLT_MATMUL_DESC_BIAS_POINTER, epilogue.bias);
    // Where the library splits k, it may by default keep the partial sums in the result's type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           static_cast<uint32_t>(g.c_type == DType::kF32 ? CUBLASLT_REDUCTION_SCHEME_MASK
                                                         : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
    plan.algorithm = choose_algorithm(plan, alignment);
    return plans_[key] = plan;
  }

  std::optional<cublasLtMatmulAlgo_t> choose_algorithm(const Plan& plan, uint32_t alignment) {
    for (const auto attribute :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(attribute, alignment);
    }
    cublasLtMatmulHeuristicResult_t choice = {};
    int choices = 0;
    const cublasStatus_t status = api_.cublasLtMatmulAlgoGetHeuristic(
        handle_, plan.operation, plan.b, plan.a, plan.c, plan.c, preference_, 1, &choice, &choices);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return std::nullopt;
    check(status);
    return choices > 0 ? std::optional(choice.algo) : std::nullopt;
  }

  using Key = std::array<int64_t, 12>;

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
    if (Multiplier::instance().run(stream, product, {})) return;
    throw RuntimeError("cuBLASLt cannot multiply [{0}, {1}] by [{1}, {2}]", product.m, product.k,
                       product.n);
  }
  if (product.accumulate) return;
  check_cuda(cudaMemset2DAsync(product.c, product.c_stride * size_of(product.c_type), 0,
                               product.n * size_of(product.c_type), product.m,
                               static_cast<cudaStream_t>(stream.native())),
             "clear a matrix");
}

std::string cublas_version() {
  const size_t code = CublasLt().cublasLtGetVersion();
  return fmt::format("{}.{}.{}", code / 10000, code % 10000 / 100, code % 100);
}

bool gemm_with_epilogue(Stream& stream, const Gemm& product, const Epilogue& epilogue) {
  const bool is_known =
      epilogue.activation == Activation::kNone || epilogue.activation == Activation::kRelu;
  return is_known && product.m > 0 && product.n > 0 && product.k > 0 &&
         Multiplier::instance().run(stream, product, epilogue);
}

}  // namespace lockstep::gpu
