// One of two ranks that sum a number over NCCL, as the trainer sums gradients. The scene is:
//
//   sound    nothing goes wrong            early    both read the sum before they have waited
//   killed   rank 1 dies beforehand        absent   rank 1 lives on, and never joins
//   longer   rank 1 passes two numbers

#include <unistd.h>

#include <csignal>

#include "comm/communicator.h"
#include "comm/devices.h"
#include "trainer/tensor/memory.h"
#include "trainer/tensor/tensor.h"

namespace lockstep {
namespace {

ExitCode act(const std::string& scene) {
  comm::World world;
  comm::use_gpu(world.rank());
  const auto communicator =
      comm::make_device_communicator(world, Stream::of(Device::kCuda).native(), false);
  const std::vector<float> values(2, 1.0F + world.rank());
  const Tensor sum = Tensor::from(Spec::dense({2}, Device::kCuda), values);
  world.together([] {});

  const std::string fault = world.rank() == 1 ? scene : "";
  if (fault == "killed") std::raise(SIGKILL);
  while (fault == "absent") ::pause();
  if (scene == "killed" || scene == "absent") world.set_timeout(Seconds(1));
  communicator->allreduce_sum({sum.data<float>(), fault == "longer" ? 2U : 1U});
  if (scene != "early") communicator->wait();
  const float seen = sum.to_vector<float>()[0];
  communicator->wait();
  if (world.is_leader()) fmt::print(stderr, "the sum is {}\n", seen);
  world.leave(ExitCode::kFailure);
  return ExitCode::kFinished;
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  return argc != 2 ? 2 : lockstep::run_program([&] { return lockstep::act(argv[1]); });
}
