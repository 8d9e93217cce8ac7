#pragma once

#include "trainer/kernels/gemm.h"

namespace lockstep::cpu {

/// The right factor of many thin products, copied once into the order in which they read it. An
/// sgemm copies its factors in every call, which at twenty rows takes longer than the arithmetic,
/// and oneDNN has no public way to keep the copy for a varying number of rows.
///
/// Each element of a result is one chain of multiply-adds in the order of k. So it does not depend
/// on the other rows, or on how callers share out the rows and panels.
class PackedMatrix {
 public:
  static constexpr int64_t kPanelWidth = 64;

  /// Packs b[k, n] into the stream's scratch memory.
  PackedMatrix(Stream& stream, MatrixView b, int64_t k, int64_t n);

  /// Some rows of a product: c = a b, or c += a b.
  struct Rows {
    int64_t count = 0;
    const float* a = nullptr;
    int64_t a_stride = 0;
    float* c = nullptr;
    int64_t c_stride = 0;
    bool accumulate = false;
  };

  /// Computes the columns of c that one panel holds, on the calling thread.
  void multiply(int64_t panel, const Rows& rows) const;

 private:
  int64_t k_;
  int64_t n_;
  /// Each is [k, kPanelWidth]. The last is filled up with zeros.
  float* panels_;
};

}  // namespace lockstep::cpu
