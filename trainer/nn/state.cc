#include "trainer/nn/state.h"

namespace lockstep::nn {

Tensors tensors_of(const State& state) {
  Tensors tensors;
  for (const KeyedTensor& entry : state) tensors.push_back(entry.tensor);
  return tensors;
}

HostState::HostState(State state) : state_(std::move(state)) {
  for (const auto& [key, tensor, trainable] : state_) {
    const std::span<std::byte> bytes = tensor.bytes();
    std::span<char> on_host(reinterpret_cast<char*>(bytes.data()), bytes.size());
    if (tensor.device() != Device::kCpu) {
      on_host = copies_.emplace_back(bytes.size());
      copy_bytes_to_host(tensor.device(), on_host.data(), bytes.data(), bytes.size());
    }
    buffers_.push_back({tensor.name(), key, tensor.dtype(), tensor.shape(), on_host});
  }
}

void HostState::write_back() const {
  for (size_t i = 0; i < state_.size(); ++i) {
    const Tensor& tensor = state_[i].tensor;
    if (tensor.device() == Device::kCpu) continue;
    copy_bytes(tensor.device(), tensor.bytes().data(), buffers_[i].bytes.data(),
               buffers_[i].bytes.size());
  }
}

}  // namespace lockstep::nn
