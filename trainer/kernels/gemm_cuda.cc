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

/// A factor as cuBLASLt reads it. For BF16 that is a rounded copy: asked to round F32 factors by
/// itself, the library is free to use TF32 instead.
struct Factor {
  /// For a matrix that is read as [height, width].
  Factor(const MatrixView& matrix, int64_t height, int64_t width, Precision precision)
      : view(matrix),
        rows(matrix.transposed ? width : height),
        columns(matrix.transposed ? height : width),
        is_copied(precision == Precision::kBf16) {}

  /// The rows of a copy start at multiples of 16 bytes, as the tensor cores' kernels want.
  int64_t stride() const { return is_copied ? (columns + 7) / 8 * 8 : view.stride; }
  cudaDataType type() const { return is_copied ? CUDA_R_16BF : CUDA_R_32F; }
  cublasOperation_t form() const { return view.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }
  const void* data(Stream& stream) const {
    return is_copied ? copy_as_bf16(stream, view, rows, columns, stride()) : view.data;
  }

  MatrixView view;
  /// As stored.
  int64_t rows;
  int64_t columns;
  bool is_copied;
};

cublasLtEpilogue_t code_of(const Epilogue& epilogue) {
  if (epilogue.relu)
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
    const Factor a(g.a, g.m, g.k, g.precision);
    const Factor b(g.b, g.k, g.n, g.precision);
    const Plan& plan = plan_for(g, a, b, epilogue);
    if (!plan.algorithm) return false;
    if (epilogue.bias != nullptr) set(plan, CUBLASLT_MATMUL_DESC_BIAS_POINTER, epilogue.bias);
    const float alpha = 1;
    const float beta = g.accumulate ? 1 : 0;
    check(api_.cublasLtMatmul(handle_, plan.operation, &alpha, b.data(stream), plan.b,
                              a.data(stream), plan.a, &beta, g.c, plan.c, g.c, plan.c,
                              &*plan.algorithm, workspace_.get(), kWorkspaceBytes,
                              static_cast<cudaStream_t>(stream.native())));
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

  /// For a row-major matrix that is stored as [height, width].
  cublasLtMatrixLayout_t layout(cudaDataType type, int64_t height, int64_t width,
                                int64_t stride) const {
    cublasLtMatrixLayout_t created = nullptr;
    check(api_.cublasLtMatrixLayoutCreate(&created, type, width, height, stride));
    return created;
  }

  const Plan& plan_for(const Gemm& g, const Factor& a, const Factor& b, const Epilogue& epilogue) {
    // A copy is aligned at least as well as its original.
    const uint32_t alignment = common_alignment({g.a.data, g.b.data, g.c, epilogue.bias});
    const Key key = {g.m,
                     g.n,
                     g.k,
                     a.stride(),
                     b.stride(),
                     g.c_stride,
                     a.form(),
                     b.form(),
                     alignment,
                     code_of(epilogue),
                     static_cast<int64_t>(g.precision)};
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;

    Plan plan{.a = layout(a.type(), a.rows, a.columns, a.stride()),
              .b = layout(b.type(), b.rows, b.columns, b.stride()),
              .c = layout(CUDA_R_32F, g.m, g.n, g.c_stride)};
    const cublasComputeType_t arithmetic =
        g.precision == Precision::kTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    check(api_.cublasLtMatmulDescCreate(&plan.operation, arithmetic, CUDA_R_32F));
    set(plan, CUBLASLT_MATMUL_DESC_TRANSA, b.form());
    set(plan, CUBLASLT_MATMUL_DESC_TRANSB, a.form());
    set(plan, CUBLASLT_MATMUL_DESC_EPILOGUE, code_of(epilogue));
    // The choice of algorithm takes the bias's alignment from its address.
    if (epilogue.bias != nullptr) set(plan, CUBLASLT_MATMUL_DESC_BIAS_POINTER, epilogue.bias);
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

  using Key = std::array<int64_t, 11>;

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
  check_cuda(
      cudaMemset2DAsync(product.c, product.c_stride * sizeof(float), 0, product.n * sizeof(float),
                        product.m, static_cast<cudaStream_t>(stream.native())),
      "clear a matrix");
}

std::string cublas_version() {
  const size_t code = CublasLt().cublasLtGetVersion();
  return fmt::format("{}.{}.{}", code / 10000, code % 10000 / 100, code % 100);
}

bool gemm_with_epilogue(Stream& stream, const Gemm& product, const Epilogue& epilogue) {
  return product.m > 0 && product.n > 0 && product.k > 0 &&
         Multiplier::instance().run(stream, product, epilogue);
}

}  // namespace lockstep::gpu
