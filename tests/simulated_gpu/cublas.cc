// cuBLASLt's matmul, over column-major matrices. It takes each freedom that the library has: the
// order of a sum follows from the whole shape, TF32 drops bits, and ReLU turns NaN into 0.

#include <cublasLt.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>
#include <utility>
#include <vector>

#include "tests/simulated_gpu/machine.h"
#include "trainer/tensor/bf16.h"

struct cublasLtMatrixLayout {
  cudaDataType type;
  size_t rows, columns, stride;

  size_t bytes() const { return ((columns - 1) * stride + rows) * (type == CUDA_R_32F ? 4 : 2); }
};

struct cublasLtMatmulDesc {
  cublasComputeType_t arithmetic;
  cublasOperation_t a_form = CUBLAS_OP_N, b_form = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  /// Of the result's type.
  const void* bias = nullptr;
};

struct cublasLtMatmulPreference {
  cublasLtMatmulAlgo_t limits = {0, {256, 256, 256, 256}, 0};
  uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
};

namespace simulated_gpu {
namespace {

/// Lockstep keeps its descriptors for good, and so has no call that destroys one.
template <class T>
cublasStatus_t create(T** handle, T value) {
  const auto lock = enter();
  static auto* const all = new std::deque<T>;
  *handle = &all->emplace_back(value);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t assign(T& field, const void* value, size_t bytes) {
  if (bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

float load(cudaDataType type, const void* data, size_t at) {
  if (type == CUDA_R_32F) return static_cast<const float*>(data)[at];
  return static_cast<const lockstep::Bf16*>(data)[at];
}

/// A matrix as the product reads it.
struct Operand {
  const void* data;
  cublasLtMatrixLayout layout;
  cublasOperation_t form;

  size_t rows() const { return form == CUBLAS_OP_N ? layout.rows : layout.columns; }
  size_t columns() const { return form == CUBLAS_OP_N ? layout.columns : layout.rows; }

  /// Column by column, with no gaps.
  std::vector<float> packed(cublasComputeType_t arithmetic) const {
    const uint32_t kept = arithmetic == CUBLAS_COMPUTE_32F_FAST_TF32 ? 0xFFFFE000 : 0xFFFFFFFF;
    std::vector<float> values(rows() * columns());
    for (size_t j = 0; j < columns(); ++j) {
      for (size_t i = 0; i < rows(); ++i) {
        const size_t at = form == CUBLAS_OP_N ? j * layout.stride + i : i * layout.stride + j;
        const auto bits = std::bit_cast<uint32_t>(load(layout.type, data, at));
        values[j * rows() + i] = std::bit_cast<float>(bits & kept);
      }
    }
    return values;
  }
};

bool shapes_fit(const Operand& a, const Operand& b, const cublasLtMatrixLayout& c,
                const cublasLtMatrixLayout& d) {
  return a.columns() == b.rows() && a.layout.type == b.layout.type &&
         (d.type == CUDA_R_32F || d.type == a.layout.type) && a.rows() == d.rows &&
         b.columns() == d.columns && c.type == d.type && c.rows == d.rows && c.columns == d.columns;
}

struct Product {
  cublasLtMatmulDesc operation;
  Operand a, b, c, d;
  float alpha, beta;
  int splits;

  void operator()() const {
    const size_t m = a.rows();
    const size_t k = a.columns();
    const std::vector<float> left = a.packed(operation.arithmetic);
    const std::vector<float> right = b.packed(operation.arithmetic);
    for (size_t j = 0; j < b.columns(); ++j) {
      std::vector<float> sums(splits * m);
      for (size_t l = 0; l < k; ++l) {
        float* run = &sums[l * splits / k * m];
        const float factor = right[j * k + l];
        for (size_t i = 0; i < m; ++i) run[i] += left[l * m + i] * factor;
      }
      for (size_t i = m; i < sums.size(); ++i) sums[i % m] += sums[i];
      for (size_t i = 0; i < m; ++i) store(i, j, alpha * sums[i]);
    }
  }

  void store(size_t i, size_t j, float value) const {
    if (beta != 0) value += beta * load(c.layout.type, c.data, j * c.layout.stride + i);
    if ((operation.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0)
      value += load(d.layout.type, operation.bias, i);
    if ((operation.epilogue & CUBLASLT_EPILOGUE_RELU) != 0) value = value > 0 ? value : 0;
    void* out = const_cast<void*>(d.data);
    if (d.layout.type == CUDA_R_32F) {
      static_cast<float*>(out)[j * d.layout.stride + i] = value;
    } else {
      static_cast<lockstep::Bf16*>(out)[j * d.layout.stride + i] = value;
    }
  }
};

}  // namespace
}  // namespace simulated_gpu

namespace sim = simulated_gpu;

size_t cublasLtGetVersion() { return sim::setting("CUBLAS", 120800); }

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "not supported" : "an argument is invalid";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = nullptr;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t arithmetic, cudaDataType scale_type) {
  if (scale_type != CUDA_R_32F) return CUBLAS_STATUS_NOT_SUPPORTED;
  return sim::create(operation, {arithmetic});
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return sim::assign(operation->a_form, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return sim::assign(operation->b_form, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return sim::assign(operation->epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return sim::assign(operation->bias, value, bytes);
  }
  return CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t stride) {
  if (rows == 0 || columns == 0 || std::cmp_less(stride, rows)) return CUBLAS_STATUS_INVALID_VALUE;
  return sim::create(layout, {type, rows, columns, static_cast<size_t>(stride)});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return sim::create(preference, {});
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return sim::assign(preference->reduction_schemes, value, bytes);
  return attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES
             ? sim::assign(preference->limits.workspace_bytes, value, bytes)
             : sim::assign(preference->limits.alignments[attribute], value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  const sim::Operand left{nullptr, *a, operation->a_form};
  if (!sim::shapes_fit(left, {nullptr, *b, operation->b_form}, *c, *d)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  // Some shapes have no kernel with an epilogue, so that the way round that is run too.
  if (operation->epilogue != CUBLASLT_EPILOGUE_DEFAULT && d->rows == 1) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (d->type != CUDA_R_32F &&
      preference->reduction_schemes != CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
    sim::fault("cuBLASLt is free to keep partial sums in BF16");
  results->algo = preference->limits;
  results->algo.splits = static_cast<int>(1 + (d->rows + d->columns + left.columns()) % 3);
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const auto lock = sim::enter();
  const sim::Product product{*operation,
                             {a, *a_layout, operation->a_form},
                             {b, *b_layout, operation->b_form},
                             {c, *c_layout, CUBLAS_OP_N},
                             {d, *d_layout, CUBLAS_OP_N},
                             *static_cast<const float*>(alpha),
                             *static_cast<const float*>(beta),
                             algorithm->splits};
  bool is_valid = sim::shapes_fit(product.a, product.b, *c_layout, *d_layout) &&
                  workspace_bytes >= algorithm->workspace_bytes &&
                  sim::is_on_device(workspace, workspace_bytes);
  const uint32_t* alignment = algorithm->alignments;
  for (const sim::Operand& operand : {product.a, product.b, product.c, product.d}) {
    is_valid = is_valid && sim::is_on_device(operand.data, operand.layout.bytes()) &&
               reinterpret_cast<uintptr_t>(operand.data) % *alignment++ == 0;
  }
  if (!is_valid) return CUBLAS_STATUS_INVALID_VALUE;
  sim::enqueue(stream, product);
  return CUBLAS_STATUS_SUCCESS;
}
