#include "trainer/ops/clip.h"

#include "trainer/tensor/parallel.h"

namespace lockstep {

Specs ClipFactor::infer(const Specs& in) const {
  require_inputs(in, std::vector(in.size(), DType::kF32));
  require(in[0] == Spec::dense({}, in[0].device), "the loss must be a scalar");
  return {in[0]};
}

void ClipFactor::cpu(const KernelArgs& k) const {
  constexpr int64_t kPiece = 16384;
  double total = 0;
  for (const Tensor& gradient : std::span(k.in).subspan(1)) {
    const auto* values = gradient.data<float>();
    const int64_t size = gradient.size();
    const int64_t pieces = (size + kPiece - 1) / kPiece;
    auto* sums = k.stream.scratch<double>(pieces);
    cpu::for_each(pieces, kPiece, [=](int64_t piece) {
      const float* x = values + piece * kPiece;
      sums[piece] = cpu::sum(std::min(kPiece, size - piece * kPiece),
                             [=](int64_t i) { return double{x[i]} * x[i]; });
    });
    for (int64_t piece = 0; piece < pieces; ++piece) total += sums[piece];
  }
  *k.out[0].data<float>() = factor(*k.in[0].data<float>(), total);
}

}  // namespace lockstep
