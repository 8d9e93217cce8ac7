// Each test makes a mistake that a real GPU would often let pass, beside the same code done right.

#include <thread>

#include "base/local_files.h"
#include "base/process.h"
#include "launcher/hosts/mpirun.h"
#include "tests/support/fixtures.h"
#include "tests/trainer/support/devices.h"
#include "trainer/compile/executable.h"
#include "trainer/kernels/launch.cuh"
#include "trainer/tensor/gpu_runtime.h"

namespace lockstep {
namespace {

Stream& compute() { return Stream::of(Device::kCuda); }

void fill(float* values, int64_t count, float value) {
  gpu::for_each(compute(), {count}, 1,
                [=] __device__(int64_t i, int64_t /*column*/) { values[i] = value; });
}

float read(const float* on_device) {
  float value = 0;
  copy_bytes_to_host(Device::kCuda, &value, on_device, sizeof(value));
  return value;
}

float* fresh_floats(size_t count) { return static_cast<float*>(gpu::allocate(4 * count)); }

/// The statement of a death test runs in a new process, so it may set what is read only once.
class SimulatedGpuDeathTest : public testing::Test {
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

void allocate_each_tensor() { ::setenv("LOCKSTEP_ALLOCATE_EACH_TENSOR", "1", 1); }

constexpr const char* kStrayKernel = "touched memory that is freed or not its own";

/// What rank 0 of two says when they play `scene` of collective_rank.cc. A killed rank's shell
/// lingers, as a keeper does, so mpirun leaves the other rank alone.
std::string said_by_two_ranks(const std::string& scene) {
  const TemporaryDirectory scratch;
  launcher::Command command = launcher::mpirun_command(
      2,
      {"sh", "-c", R"("$0" "$1"; code=$?; [ $code != 137 ] || exec sleep 100; exit $code)",
       fixture("collective_rank"), scene},
      scratch.path());
  command.stderr_file = scratch / "err";
  launcher::ChildProcess mpirun(command);
  EXPECT_TRUE(mpirun.wait(Seconds(90)));
  return read_file(scratch / "err");
}

}  // namespace

TEST_F(SimulatedGpuDeathTest, TheHostCannotTouchDeviceMemory) {
  const Tensor x = Tensor::scalar(3, Device::kCuda);
  EXPECT_EQ(x.item(), 3);
  volatile float* address = x.data<float>();
  EXPECT_DEATH(std::exit(static_cast<int>(*address)), "the host has touched device memory");
  EXPECT_DEATH(*address = 4, "the host has touched device memory");
}

TEST(SimulatedGpu, FreshMemoryHoldsNan) { EXPECT_TRUE(std::isnan(read(fresh_floats(1)))); }

TEST(SimulatedGpu, ACopyToTheHostArrivesOnlyWithAWait) {
  const Tensor x = Tensor::scalar(3, Device::kCuda);
  float value = 0;
  gpu::copy(&value, x.data<float>(), sizeof(value));
  EXPECT_EQ(value, 0);
  compute().synchronize();
  EXPECT_EQ(value, 3);
}

TEST(SimulatedGpu, AMissingWaitBetweenStreamsReadsAStaleValue) {
  cudaStream_t other = nullptr;
  cudaEvent_t filled = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking), cudaSuccess);
  ASSERT_EQ(cudaEventCreateWithFlags(&filled, cudaEventDisableTiming), cudaSuccess);
  float* x = fresh_floats(1);
  const auto seen_by_other = [&](bool waits) {
    fill(x, 1, 1);
    compute().synchronize();
    fill(x, 1, 2);
    cudaEventRecord(filled, gpu::native(compute()));
    fill(x, 1, 3);
    if (waits) cudaStreamWaitEvent(other, filled);
    float value = 0;
    cudaMemcpyAsync(&value, x, sizeof(value), cudaMemcpyDefault, other);
    cudaStreamSynchronize(other);
    return value;
  };
  EXPECT_EQ(seen_by_other(true), 2);
  EXPECT_EQ(seen_by_other(false), 1);
  cudaEventDestroy(filled);
}

TEST_F(SimulatedGpuDeathTest, AMissingWaitBeforeAnOverwriteShowsInTheReversedOrder) {
  const auto exit_with_what_was_read = [](bool waits) {
    ::setenv("SIMULATED_GPU_REVERSED", "1", 1);
    cudaStream_t other = nullptr;
    cudaEvent_t event = nullptr;
    cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    float* x = fresh_floats(2);
    fill(x, 1, 1);
    compute().synchronize();
    gpu::copy(x + 1, x, sizeof(float));
    cudaEventRecord(event, gpu::native(compute()));
    if (waits) cudaStreamWaitEvent(other, event);
    cudaMemsetAsync(x, 0, sizeof(float), other);
    cudaEventRecord(event, other);
    cudaStreamWaitEvent(gpu::native(compute()), event);
    std::_Exit(static_cast<int>(read(x + 1)));
  };
  EXPECT_EXIT(exit_with_what_was_read(true), testing::ExitedWithCode(1), "");
  EXPECT_EXIT(exit_with_what_was_read(false), testing::ExitedWithCode(0), "");
}

TEST(SimulatedGpu, SharedMemoryHoldsNanForEachBlock) {
  void (*kernel)(float*) = [](float* seen) {
    auto* shared = gpu::shared_array<float, 1>();
    gpu::each_thread([=](int thread) {
      if (thread == 0) seen[blockIdx.x] = std::exchange(*shared, 5);
    });
  };
  float* seen = fresh_floats(2);
  fill(seen, 2, 0);
  gpu::launch(compute(), 2, kernel, seen);
  EXPECT_THAT((Floats{read(seen), read(seen + 1)}), Each(testing::IsNan()));
}

TEST(SimulatedGpu, PinnedMemoryIsReadWhenTheCopyRunsAndOtherMemoryAtOnce) {
  void* pinned = nullptr;
  ASSERT_EQ(cudaMallocHost(&pinned, sizeof(float)), cudaSuccess);
  float ordinary = 0;
  float* x = fresh_floats(1);
  for (const auto& [source, seen] : {std::pair{static_cast<float*>(pinned), 2}, {&ordinary, 1}}) {
    *source = 1;
    cudaMemcpyAsync(x, source, sizeof(float), cudaMemcpyDefault, gpu::native(compute()));
    *source = 2;
    EXPECT_EQ(read(x), seen);
  }
}

TEST(SimulatedGpu, AGraphKeepsTheArgumentsThatItWasCapturedWith) {
  float* const first = fresh_floats(1);
  float* target = first;
  float value = 1;
  const auto replay = compile::capture_cuda_graph(compute(), [&] { fill(target, 1, value); });
  EXPECT_TRUE(std::isnan(read(first))) << "a capture runs nothing";
  target = fresh_floats(1);
  value = 2;
  replay();
  EXPECT_EQ(read(first), 1);
  EXPECT_TRUE(std::isnan(read(target)));
}

TEST_F(SimulatedGpuDeathTest, AStalePointerInAGraphFaults) {
  float* x = fresh_floats(1);
  const auto replay = compile::capture_cuda_graph(compute(), [&] { fill(x, 1, 1); });
  replay();
  gpu::release(x);  // The replay that is already on the stream may still use it.
  compute().synchronize();
  fresh_floats(1);
  EXPECT_DEATH((replay(), compute().synchronize()), kStrayKernel);
}

TEST(SimulatedGpu, AWaitSpoilsACapture) {
  EXPECT_THAT(
      error_of([] { compile::capture_cuda_graph(compute(), [] { compute().synchronize(); }); },
               ExitCode::kFailure),
      HasSubstr("not allowed while a stream is capturing"));
}

TEST_F(SimulatedGpuDeathTest, WithAnAllocationForEachTensorThePoolHidesNothing) {
  const auto replay_on_a_dead_tensor = [] {
    Tensor x = Tensor::zeros(Spec::dense({64}, Device::kCuda));
    const auto replay =
        compile::capture_cuda_graph(compute(), [&] { fill(x.data<float>(), 64, 1); });
    x = Tensor();
    replay();
  };
  const auto overrun_a_part = [] {
    const Arena arena(Device::kCuda, 512);
    fill(reinterpret_cast<float*>(arena.part(0, 256).get()), 65, 1);
  };
  const auto overrun_scratch = [] { fill(compute().scratch<float>(64), 65, 1); };
  for (void (*mistake)() : {+replay_on_a_dead_tensor, +overrun_a_part, +overrun_scratch}) {
    EXPECT_EXIT((mistake(), compute().synchronize(), std::_Exit(0)), testing::ExitedWithCode(0),
                "");
    EXPECT_DEATH((allocate_each_tensor(), mistake(), compute().synchronize()), kStrayKernel);
  }
}

TEST(SimulatedGpu, ARaceBetweenThreadsGivesOtherResultsFromLaunchToLaunch) {
  float* x = fresh_floats(1);
  const auto winner = [&] {
    gpu::for_each(compute(), {1000}, 1, [=] __device__(int64_t i, int64_t /*column*/) { *x = i; });
    return read(x);
  };
  EXPECT_THAT((Floats{winner(), winner()}), testing::UnorderedElementsAre(0, 999));
}

TEST_F(SimulatedGpuDeathTest, AThreadThatHasNotSelectedTheRanksGpuFaults) {
  const auto allocate_on_two_threads = [] {
    cudaSetDevice(1);
    fresh_floats(1);
    std::jthread([] { fresh_floats(1); });
  };
  EXPECT_DEATH(allocate_on_two_threads(), "a thread uses GPU 0, and the process has begun on 1");
}

TEST(SimulatedGpu, ACollectiveWhosePeerIsGoneHangsUntilTheDeadline) {
  EXPECT_THAT(said_by_two_ranks("sound"), HasSubstr("the sum is 3"));
  for (const char* scene : {"killed", "absent"}) {
    EXPECT_THAT(said_by_two_ranks(scene),
                AllOf(HasSubstr("gave up after 1 s of waiting for the other ranks' gradients"),
                      Not(HasSubstr("the sum is"))))
        << scene;
  }
}

TEST(SimulatedGpu, ACollectiveNeedsAWaitAndEqualSizes) {
  EXPECT_THAT(said_by_two_ranks("early"), HasSubstr("the sum is 1"));
  EXPECT_THAT(said_by_two_ranks("longer"), HasSubstr("disagree on the size of a collective"));
}

}  // namespace lockstep
