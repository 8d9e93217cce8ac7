#include "comm/devices.h"

#include "base/file_system.h"
#include "tests/support/checks.h"

namespace lockstep::comm {

TEST(Libraries, AreFoundWithoutMpirunOrAGpu) {
  const MpiLibrary mpi = find_mpi_library();
  const GpuLibraries found = find_gpu_libraries();
  EXPECT_THAT(mpi.version, testing::MatchesRegex("Open MPI v[0-9]+\\.[0-9]+\\.[0-9a-z]+"));
  EXPECT_THAT(base_name(mpi.file), testing::StartsWith("libmpi.so"));
  EXPECT_THAT(found.cuda_runtime,
              testing::MatchesRegex(LOCKSTEP_WITH_CUDA ? "[0-9]+\\.[0-9]" : ""));
  EXPECT_THAT(found.nccl, testing::MatchesRegex("(2\\.[0-9]{1,2}\\.[0-9]{1,2})?"));
}

TEST(Libraries, ThatAreAbsentAreSaidToBe) {
  EXPECT_EQ(describe_libraries({"M", "/m.so"}, {}),
            "MPI: M, from /m.so\nCUDA: built without CUDA\n");
  EXPECT_EQ(describe_libraries({"M", "/m.so"}, {"13.0"}),
            "MPI: M, from /m.so\nCUDA runtime: 13.0\nNVIDIA driver: no driver\nNCCL: not found\n");
  EXPECT_THAT(describe_libraries({"M", "/m.so"}, {"13.0", "13.1", "2.28.9"}),
              testing::EndsWith("NVIDIA driver: for CUDA 13.1\nNCCL: 2.28.9\n"));
}

}  // namespace lockstep::comm
