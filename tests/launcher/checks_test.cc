#include "launcher/doctor/checks.h"

#include <google/protobuf/text_format.h>

#include "tests/support/checks.h"

namespace lockstep::launcher {

/// Hosts a and b with two GPUs each, and nothing wrong.
class DoctorChecks : public testing::Test {
 protected:
  DoctorChecks() {
    cluster_.setup.hosts.starter = Starter::kMpirunOverSsh;
    cluster_.setup.run_dir = "/runs/x";
    cluster_.build = "1";
    cluster_.mpirun = {.facts = {"/bin/mpirun", "Open MPI 4.1.4"}};
    for (const char* name : {"a", "b"}) {
      HostFacts& host = cluster_.hosts.emplace_back(
          HostFacts{.host = {name, 2}, .is_reached = true, .writes_arrive = true});
      merge(R"(build: "1" shared_memory { free_bytes: 1000000000 }
               storage { is_shared: true free_bytes: 9000000000 })",
            host.system.facts);
      merge(R"(build: "1" checksum: 7 mpi: "Open MPI v4.1.6" mpi_file: "/libmpi.so" nccl: "2.28.9"
               cuda_runtime: "13.0" cuda_driver: "13.1" gpu: ["H100", "H100"])",
            host.trainer.facts);
    }
    end_collectives("world_size: 4 mpi_works: true gpus_compute: true gpus_work: true");
  }

  static void merge(const std::string& text, google::protobuf::Message& facts) {
    EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(text, &facts)) << text;
  }
  void end_collectives(const std::string& facts, const std::string& trouble = "") {
    merge(facts, cluster_.collectives.emplace(Answer<CollectiveFacts>{.trouble = trouble}).facts);
  }
  void remove_gpus(int host, const std::string& facts) {
    cluster_.hosts[host].trainer.facts.clear_gpu();
    merge(facts, cluster_.hosts[host].trainer.facts);
  }

  std::string report() const { return run_checks(cluster_).report(); }
  void expect_no_problem() const { EXPECT_EQ(run_checks(cluster_).problem_count(), 0) << report(); }
  void expect_one_problem(const std::string& text, const std::string& remedy) const {
    const Findings findings = run_checks(cluster_);
    ASSERT_EQ(findings.problem_count(), 1) << report();
    EXPECT_THAT(report(), HasSubstr(text));
    EXPECT_THAT(findings.all(),
                testing::Contains(testing::Field(&Findings::Finding::remedy, HasSubstr(remedy))));
  }

  ClusterFacts cluster_;
};

TEST_F(DoctorChecks, SaysOnceWhatHoldsOnAllHosts) {
  EXPECT_TRUE(may_try_gpus(cluster_));
  EXPECT_THAT(report(),
              AllOf(HasSubstr("ok       GPUs           a, b: 2 x H100\n"), HasSubstr("9.0 GB free"),
                    HasSubstr("NCCL allreduce the sum is right on all 4 ranks"),
                    testing::EndsWith("\nno problem found\n")));
}

TEST_F(DoctorChecks, HavingNoGpuIsFineUnlessOneIsAskedFor) {
  for (const int host : {0, 1}) remove_gpus(host, R"(cuda_driver: "" nccl_trouble: "none")");
  end_collectives("world_size: 4 mpi_works: true");
  expect_no_problem();
  EXPECT_FALSE(may_try_gpus(cluster_));
  cluster_.setup.device = config::DeviceChoice::kCuda;
  expect_one_problem("a, b: no NVIDIA driver", "install one for CUDA 13.0");
}

TEST_F(DoctorChecks, AHostWithoutGpusAmongOthersIsToldWhy) {
  const ClusterFacts sound = cluster_;
  for (const auto& [facts, text, remedy] :
       {std::tuple{R"(cuda_runtime: "" cuda_driver: "")", "b: the trainer is built without CUDA",
                   "nvcc"},
        {R"(cuda_driver: "")", "b: no NVIDIA driver", "--gpus all"},
        {R"(cuda_driver: "9.2" has_unusable_gpu: true)", "b: too old", "build with CUDA 9.2"},
        {R"(why_no_gpu: "no device")", "b: none can be used: no device", "CUDA_VISIBLE_DEVICES"},
        {R"(why_no_gpu: "mismatch" has_unusable_gpu: true)", "b: none can be used", "reboot"}}) {
    cluster_ = sound;
    remove_gpus(1, facts);
    expect_one_problem(text, remedy);
    EXPECT_FALSE(may_try_gpus(cluster_));
  }
}

TEST_F(DoctorChecks, GpusThatTheJobWouldSilentlyPassOverAreAProblem) {
  for (const int host : {0, 1}) remove_gpus(host, R"(cuda_driver: "12.4" has_unusable_gpu: true)");
  expect_one_problem("a, b: too old", "--device cpu");
  cluster_.setup.device = config::DeviceChoice::kCpu;
  expect_no_problem();
}

TEST_F(DoctorChecks, EachRankNeedsAGpuUnlessTheyShare) {
  remove_gpus(1, R"(gpu: "H100")");
  expect_one_problem("b: 1 x H100 for 2 ranks", "one rank for each GPU");
  cluster_.setup.hosts.starter = Starter::kSrun;
  expect_one_problem("b: 1 x H100 for 2 ranks", "one rank for each GPU");
  cluster_.setup.share_gpu = true;
  expect_no_problem();
}

TEST_F(DoctorChecks, RanksMustRoundAlikeUnlessAMixIsAllowed) {
  end_collectives(R"(world_size: 4 mpi_works: true gpus_compute: true gpus_work: true
                     mixed_hardware: "A100 against H100")");
  expect_one_problem("A100 against H100, which the trainer refuses", "--allow_mixed_hardware");
  cluster_.setup.allow_mixed_hardware = true;
  expect_no_problem();
  EXPECT_THAT(report(), HasSubstr("the bits depend on where each rank lands"));
}

TEST_F(DoctorChecks, TheCpusOfAGpuJobMayDiffer) {
  cluster_.run_directory.is_in_use = true;
  end_collectives(R"(world_size: 4 mpi_works: true mixed_hardware: "AVX2 against AVX-512")");
  expect_no_problem();
  cluster_.setup.device = config::DeviceChoice::kCpu;
  expect_one_problem("AVX2 against AVX-512", "--allow_mixed_hardware");
}

TEST_F(DoctorChecks, AGpuThatCannotRunTheKernelsIsNoFaultOfNccl) {
  end_collectives("world_size: 4 mpi_works: true", "out of memory");
  expect_one_problem("GPU set-up     out of memory", "nvidia-smi");
}

TEST_F(DoctorChecks, NcclMustBeTheSameEverywhereUnlessThereIsOneRank) {
  cluster_.hosts[0].trainer.facts.set_nccl("2.27.3");
  expect_one_problem("different versions", "the same one everywhere");
  cluster_.hosts[0].trainer.facts.set_nccl_trouble("cannot load libnccl.so.2");
  expect_one_problem("a: cannot load libnccl.so.2", "libnccl2");
  cluster_.hosts.pop_back();
  cluster_.hosts[0].host.slots = 1;
  end_collectives("world_size: 1 mpi_works: true gpus_compute: true gpus_work: true");
  expect_no_problem();
}

TEST_F(DoctorChecks, TroubleGoesToTheCollectiveThatWasUnderWay) {
  end_collectives("world_size: 4", "it hung");
  expect_one_problem("MPI allreduce  it hung", "btl_tcp_if_include");
  end_collectives("world_size: 4 mpi_works: true gpus_compute: true", "it hung");
  expect_one_problem("NCCL allreduce it hung", "NCCL_SOCKET_IFNAME");
  end_collectives("world_size: 4 mpi_works: true gpus_compute: true gpus_work: true", "it hung");
  expect_one_problem("MPI allreduce  it hung", "btl_tcp_if_include");
  end_collectives("world_size: 1 mpi_works: true gpus_compute: true gpus_work: true");
  expect_one_problem("4 ranks started, but MPI sees 1", "--mpi=pmix");
}

TEST_F(DoctorChecks, TheGpusOfARunningJobAreLeftAlone) {
  cluster_.run_directory.is_in_use = true;
  EXPECT_FALSE(may_try_gpus(cluster_));
  end_collectives("world_size: 4 mpi_works: true");
  expect_no_problem();
  EXPECT_THAT(report(), HasSubstr("not tried, since the running job"));
}

TEST_F(DoctorChecks, MpirunAndEveryHostsLibraryMustMatch) {
  cluster_.mpirun = {.facts = {"/opt/mpirun", "Open MPI 5.0.8"}};
  expect_one_problem(
      "runs on Open MPI v4.1.6, from /libmpi.so, but /opt/mpirun is of Open MPI 5.0.8",
      "first in PATH");
  cluster_.mpirun = {.facts = {"/opt/mpirun", "HYDRA build details:"}};
  expect_one_problem("/opt/mpirun is not Open MPI's", "first in PATH");
  cluster_.mpirun.reset();
  cluster_.hosts[1].trainer.facts.set_mpi("Open MPI v4.1.2");
  expect_one_problem("but a has Open MPI v4.1.6", "the same version");
}

TEST_F(DoctorChecks, EveryHostMustRunTheSameBuild) {
  cluster_.hosts[1].trainer.facts.set_checksum(8);
  expect_one_problem("b: the trainer, of Lockstep 1, is not the same file as on a",
                     "copy one build");
  cluster_.hosts[1].trainer.facts.set_checksum(7);
  cluster_.hosts[0].system.facts.set_build("2");
  expect_one_problem("a: the launcher is 2, and this one 1", "copy one build");
}

TEST_F(DoctorChecks, DockersSharedMemoryIsTooSmallForGpusButNotForTwoCpuRanks) {
  cluster_.hosts[0].system.facts.mutable_shared_memory()->set_free_bytes(64 << 20);
  expect_one_problem("a: /dev/shm has 67.1 MB free", "--shm-size");
  for (const int host : {0, 1}) remove_gpus(host, "");
  expect_no_problem();
  cluster_.hosts[1].system.facts.mutable_shared_memory()->set_trouble("EROFS");
  expect_one_problem("b: cannot use /dev/shm: EROFS", "tmpfs");
}

TEST_F(DoctorChecks, EachFaultOfTheStorageHasItsRemedy) {
  const ClusterFacts sound = cluster_;
  for (const auto& [facts, text, remedy] :
       {std::tuple{"is_shared: false", "b: /runs/x is not the directory", "all hosts mount"},
        {R"(write_trouble: "cannot rename")", "b: cannot rename", "writable"},
        {R"(lock_trouble: "ENOLCK")", "b: ENOLCK", "nolock"},
        {"ignores_locks: true", "b: the launcher's lock does not hold", "local_lock"},
        {"free_bytes: 5000000", "b: 5.0 MB is free", "make room"}}) {
    cluster_ = sound;
    merge(facts, *cluster_.hosts[1].system.facts.mutable_storage());
    expect_one_problem(text, remedy);
  }
  cluster_ = sound;
  cluster_.hosts[1].writes_arrive = false;
  expect_one_problem("does not reach the launcher", "all hosts mount");
  cluster_ = sound;
  cluster_.run_directory.checkpoint_bytes = 5'000'000'000;
  expect_one_problem("a run should have 10.0 GB", "make room");
}

}  // namespace lockstep::launcher
