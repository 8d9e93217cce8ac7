#include "trainer/train/kept_weights.h"

#include <algorithm>

#include "checkpoint/tensor_reader.h"

namespace lockstep::job {

void KeptWeights::add(checkpoint::Buffer weight, bool is_live, RowHistories& histories,
                      const std::function<void(const checkpoint::RowVisitor&)>& go_through) {
  weight.bytes = {};
  weight.read = nullptr;
  if (const auto history = is_live || weight.split ? histories.begin(weight.key) : nullptr) {
    if (!is_live) go_through(std::bind_front(&RowHistory::set, history));
    weight.read = std::bind_front(&RowHistory::read, history);
  } else {
    const Memory& copy = copies_.emplace_back(allocate(Device::kCpu, weight.size()));
    weight.bytes = {reinterpret_cast<char*>(copy.get()), weight.size()};
    go_through([&](Range rows, std::string_view bytes) {
      std::ranges::copy(bytes, weight.bytes.data() + rows.begin * weight.row_bytes());
    });
  }
  weights_.push_back(std::move(weight));
}

void KeptWeights::keep(const Weights& weights, RowHistories& histories, const Tensors& frozen) {
  *this = {};  // First, so that the new ones get its memory.
  for (const checkpoint::Buffer& weight : weights) {
    const auto is_this = [&](const Tensor& tensor) {
      return static_cast<void*>(tensor.address()) == weight.bytes.data();
    };
    if (std::ranges::any_of(frozen, is_this)) {
      weights_.push_back(weight);
    } else {
      add(weight, histories.is_live(weight), histories,
          std::bind_front(&checkpoint::Buffer::for_each_chunk, &weight));
    }
  }
}

void KeptWeights::restore(const checkpoint::Reader& stored, std::string_view prefix,
                          const Weights& like, RowHistories& histories) {
  *this = {};
  const checkpoint::TensorReader tensors(stored);
  for (const checkpoint::Buffer& weight : like) {
    checkpoint::Buffer wanted = weight;
    wanted.key.insert(0, prefix);
    add(weight, /*is_live=*/false, histories,
        [&](const checkpoint::RowVisitor& visit) { tensors.for_each_chunk(wanted, visit); });
  }
}

Weights KeptWeights::weights(std::string_view prefix) const {
  Weights weights = weights_;
  for (checkpoint::Buffer& weight : weights) weight.key.insert(0, prefix);
  return weights;
}

}  // namespace lockstep::job
