#include "tests/trainer/support/gpu_kernel_test.h"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

/// Its whole capacity holds NaN, or -1, which shows what a kernel has failed to write.
Tensor poisoned(const Spec& spec) {
  Tensor tensor = Tensor::uninitialized(spec);
  const std::vector<uint8_t> poison(spec.capacity_bytes(), 0xFF);
  copy_bytes(spec.device, tensor.memory().get(), poison.data(), poison.size());
  return tensor;
}

Tensors poisoned_outputs(const Op& op, const Tensors& inputs) {
  Tensors outputs;
  for (const Spec& spec : op.infer(specs_of(inputs))) outputs.push_back(poisoned(spec));
  return outputs;
}

/// Copies tensors to the GPU. Those that shared an extent or offsets still do.
class GpuMirror {
 public:
  Tensor copy_of(const Tensor& tensor) {
    Spec spec = tensor.spec();
    spec.device = Device::kCuda;
    spec.rows = copy_of(spec.rows);
    for (Offsets& level : spec.levels) level = copy_of(level);
    Tensor copy = poisoned(spec);
    copy_bytes(Device::kCuda, copy.memory().get(), tensor.bytes().data(), tensor.bytes().size());
    return copy;
  }

 private:
  Extent copy_of(const Extent& extent) {
    if (!extent.is_varying()) return extent;
    for (const auto& [original, copy] : extents_) {
      if (original == extent) return copy;
    }
    Extent copy = Extent::up_to(extent.capacity(), Device::kCuda);
    copy.set_count(extent.count());
    extents_.emplace_back(extent, copy);
    return copy;
  }

  Offsets copy_of(const Offsets& level) {
    for (const auto& [original, copy] : levels_) {
      if (original == level) return copy;
    }
    Offsets copy(copy_of(level.sequences()), copy_of(level.items()), Device::kCuda);
    copy.assign(level.on_host());
    levels_.emplace_back(level, copy);
    return copy;
  }

  std::vector<std::pair<Extent, Extent>> extents_;
  std::vector<std::pair<Offsets, Offsets>> levels_;
};

}  // namespace

Spec GpuKernelTest::sequences_of(const Ints& lengths, int64_t width) {
  Ints starts = {0};
  for (const int32_t length : lengths) starts.push_back(starts.back() + length);
  return Spec::ragged(make_levels({starts}, Device::kCpu), {width}, Device::kCpu);
}

Tensors GpuKernelTest::run_cpu_kernel(const Op& op, const Tensors& inputs) {
  Tensors outputs = poisoned_outputs(op, inputs);
  op.run(Stream::of(Device::kCpu), inputs, outputs);
  return outputs;
}

Tensors GpuKernelTest::run_gpu_kernel(const Op& op, const Tensors& inputs, const Kernel& on_host) {
  Tensors outputs = poisoned_outputs(op, inputs);
  Stream& stream = Stream::of(device());
  if (device() == Device::kCpu) {
    stream.recycle_scratch();
    on_host({stream, inputs, outputs});
    return outputs;
  }
  GpuMirror mirror;
  Tensors gpu_inputs;
  for (const Tensor& input : inputs) gpu_inputs.push_back(mirror.copy_of(input));
  const Tensors results = poisoned_outputs(op, gpu_inputs);
  op.run(stream, gpu_inputs, results);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Extent& rows = outputs[i].spec().rows;
    if (rows.is_varying()) rows.set_count(results[i].rows());
    const std::span<std::byte> bytes = results[i].bytes();
    copy_bytes_to_host(Device::kCuda, outputs[i].memory().get(), bytes.data(), bytes.size());
  }
  return outputs;
}

void GpuKernelTest::expect_near(const Tensors& actual, const Tensors& expected, float tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_EQ(actual[i].shape(), expected[i].shape()) << "output " << i;
    if (actual[i].dtype() == DType::kI32) {
      EXPECT_EQ(actual[i].to_vector<int32_t>(), expected[i].to_vector<int32_t>()) << "output " << i;
      continue;
    }
    const Floats got = values(actual[i]);
    const Floats wanted = values(expected[i]);
    const auto [at, instead] = std::ranges::mismatch(got, wanted, [=](float a, float b) {
      return a == b || std::abs(a - b) <= tolerance || (std::isnan(a) && std::isnan(b));
    });
    EXPECT_TRUE(at == got.end()) << "output " << i << " has " << *at << " and not " << *instead
                                 << " at " << at - got.begin();
  }
}

}  // namespace lockstep
