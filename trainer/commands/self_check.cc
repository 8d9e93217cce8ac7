#include "trainer/commands/command.h"

#include <fmt/format.h>

#include <cstdio>

#include "base/file_system.h"
#include "base/hash.h"
#include "base/process.h"
#include "comm/devices.h"
#include "trainer/tensor/tensor.h"
#include "trainer/train/hardware.h"

namespace lockstep::commands {
namespace {

/// `fields` are protobuf text. They leave at once, since the next check may hang or crash.
void print_fact(const std::string& fields) {
  fmt::print("\n{}{}\n", kFactMark, fields);
  std::fflush(stdout);
}

void check_libraries(config::DeviceChoice device) {
  print_fact(fmt::format("build: {:?} checksum: {}", build_id(),
                         hash(local_file_system().read(executable_path()))));
  const comm::MpiLibrary mpi = comm::find_mpi_library();
  if (!mpi.trouble.empty()) throw InputError("{}", mpi.trouble);
  print_fact(fmt::format("mpi: {:?} mpi_file: {:?}", mpi.version, mpi.file));
  if (device == config::DeviceChoice::kCpu) return;
  const comm::GpuLibraries found = comm::find_gpu_libraries();
  print_fact(fmt::format("cuda_runtime: {:?} cuda_driver: {:?} nccl: {:?} nccl_trouble: {:?}",
                         found.cuda_runtime, found.cuda_driver, found.nccl, found.nccl_trouble));
  const comm::VisibleGpus visible = comm::find_gpus();
  for (const comm::Gpu& gpu : visible.gpus) print_fact(fmt::format("gpu: {:?}", gpu.model));
  print_fact(fmt::format("why_no_gpu: {:?} has_unusable_gpu: {}", visible.why_none,
                         visible.none_is_a_surprise));
}

/// Sums a bucket's worth of whole numbers, which floats add exactly in any order. Throws on all
/// ranks if any has a wrong element.
void check_allreduce(comm::World& world, comm::Communicator& communicator, Device device) {
  constexpr int kElements = 1 << 20;
  constexpr int kPeriod = 251;  // A prime, so that a misplaced piece shows.
  const auto share = [](int rank, int index) { return (1 + rank % 3) * (1 + index % kPeriod); };
  std::vector<float> values(kElements);
  for (int i = 0; i < kElements; ++i) values[i] = share(world.rank(), i);
  const Tensor buffer = Tensor::from(Spec::dense({kElements}, device), values);
  communicator.allreduce_sum({buffer.data<float>(), values.size()});
  communicator.wait();

  world.together([&] {
    std::vector<int> sums(kPeriod);
    for (int i = 0; i < kPeriod; ++i) {
      for (int rank = 0; rank < world.size(); ++rank) sums[i] += share(rank, i);
    }
    values = buffer.to_vector<float>();
    for (int i = 0; i < kElements; ++i) {
      const auto expected = static_cast<float>(sums[i % kPeriod]);
      if (values[i] == expected) continue;
      throw RuntimeError("element {} of the sum is {}, and should be {}", i, values[i], expected);
    }
  });
}

void check_collectives(const config::RunOptions& options) {
  comm::World world;
  print_fact(fmt::format("world_size: {}", world.size()));
  if (world.size() > 1) check_allreduce(world, *comm::make_host_communicator(world), Device::kCpu);
  print_fact("mpi_works: true");
  const job::Hardware hardware = job::set_up_device(world, options);
  print_fact(fmt::format("mixed_hardware: {:?}", job::describe_mixed_hardware(world, hardware)));
  if (hardware.device == Device::kCuda) {
    print_fact("gpus_compute: true");
    const auto communicator = job::make_communicator(world, hardware.device, options.share_gpu);
    if (communicator) check_allreduce(world, *communicator, hardware.device);
    print_fact("gpus_work: true");
  }
  world.leave(ExitCode::kFailure);
}

}  // namespace

ExitCode self_check(const std::vector<std::string>& words) {
  const config::CommandLine line = config::parse_command_line({words.begin() + 1, words.end()});
  const config::RunOptions options = config::read_run_options(line);
  const std::string part = line.arguments.size() == 1 ? line.arguments[0] : "";
  if (part == "libraries") {
    check_libraries(options.device);
  } else if (part == "collectives") {
    check_collectives(options);
  } else {
    throw InputError("{} is for `launcher doctor`", kSelfCheckFlag);
  }
  return ExitCode::kFinished;
}

}  // namespace lockstep::commands
