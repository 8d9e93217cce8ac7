#include "base/process.h"
#include "tests/e2e/job_test.h"

namespace lockstep {

class NumericsTest : public JobTest {
 protected:
  static constexpr const char* kWarning = "sums may round differently from here on";

  /// A setting of the library that multiplies matrices, and how a message names it.
  static std::string library_setting() {
    return device() == Device::kCpu ? "ONEDNN_DEFAULT_FPMATH_MODE=STRICT"
                                    : "NVIDIA_TF32_OVERRIDE=0";
  }
  static std::string library() { return device() == Device::kCpu ? "oneDNN: " : "cuBLASLt: "; }

  Outcome train_with(const std::string& variable, const std::string& run,
                     const Words& arguments = {}, int ranks = 0) const {
    launcher::Command command = trainer(run, arguments, ranks);
    command.variables.push_back(variable);
    return Running(command).finish();
  }

  /// The flag for a trainer of which only rank 0 lacks `variable`.
  std::string mixed_trainer(const std::string& variable) const {
    return "--trainer=" +
           write_script("mixed", fmt::format("[ $OMPI_COMM_WORLD_RANK = 0 ] || export {}\n"
                                             "exec \"{}\" \"$@\"",
                                             variable, program("trainer")));
  }
  Outcome train_mixed(const std::string& variable, Words arguments = {}) const {
    arguments.push_back(mixed_trainer(variable));
    return Running(launcher("a", arguments, 2)).finish();
  }
  /// Of two ranks.
  std::string doctors_report(const std::string& variable) const {
    launcher::Command command = launcher("a", {mixed_trainer(variable)}, 2);
    command.words.insert(command.words.begin() + 1, "doctor");
    const Outcome outcome = Running(command).finish();
    EXPECT_THAT(outcome, ExitsWith(1, ""));
    return outcome.out;
  }
};
ON_BOTH_DEVICES(NumericsTest);

TEST_P(NumericsTest, AResumeNamesWhatHasChangedAndIsOtherwiseSilent) {
  ASSERT_EQ(train("a", {"--stop_at_step=1"}).code, 75);
  EXPECT_THAT(ckpt({"inspect", path("a")}).out,
              AllOf(HasSubstr(library()), HasSubstr("C library: "), HasSubstr("fusions: none"),
                    HasSubstr("gradient sum: over 1 rank")));
  EXPECT_THAT(train("a", {"--stop_at_step=2", "--threads=3"}),
              AllOf(ExitsWith(75, "resumed"), Not(ExitsWith(75, kWarning))));
  EXPECT_THAT(train("a", {"--stop_at_step=3", "train.mode=STATIC", "--disable_passes=fusion"}),
              AllOf(ExitsWith(75, "resumed"), Not(ExitsWith(75, kWarning))));
  EXPECT_THAT(train("a", {"--stop_at_step=4"}, 2),
              ExitsWith(75, "here on (gradient sum: over 1 rank, then over 2 ranks)"));
  EXPECT_THAT(train("a", {"--stop_at_step=5", "train.mode=STATIC"}, 2),
              ExitsWith(75, "here on (fusions: none, then fuse_"));
  EXPECT_THAT(train_with(library_setting(), "a", {"train.mode=STATIC"}, 2),
              ExitsWith(0, "here on (" + library()));
  EXPECT_THAT(train("a"), AllOf(ExitsWith(0, "already finished"), Not(ExitsWith(0, kWarning))));
}

TEST_P(NumericsTest, WithLanesNothingThatIsStoredKnowsTheRanks) {
  ASSERT_THAT(train("calm", {"train.lanes=3"}), Succeeds());
  ASSERT_EQ(train("moved", {"train.lanes=3", "--stop_at_step=5"}, 2).code, 75);
  EXPECT_THAT(train("moved", {"train.lanes=3"}, 3),
              AllOf(ExitsWith(0, "resumed"), Not(ExitsWith(0, kWarning))));
  EXPECT_EQ(read_file(path("moved/model/manifest.pb")), read_file(path("calm/model/manifest.pb")));
}

// Three terms have an order, which an NVSwitch would change from call to call.
TEST_P(NumericsTest, WithoutLanesThreeRanksResumeExactly) {
  ASSERT_THAT(train("calm", {}, 3), Succeeds());
  ASSERT_EQ(train("stopped", {"--stop_at_step=4"}, 3).code, 75);
  ASSERT_THAT(train("stopped", {}, 3), AllOf(Succeeds(), Not(ExitsWith(0, kWarning))));
  expect_identical("stopped", "calm");
  EXPECT_THAT(ckpt({"inspect", path("calm")}).out,
              HasSubstr(device() == Device::kCpu ? "gradient sum: over 3 ranks\n"
                                                 : "NCCL_NVLS_ENABLE=\"0\""));
}

TEST_P(NumericsTest, RanksThatWouldRoundDifferentlyAreRefusedUnlessAllowed) {
  EXPECT_THAT(train_mixed(library_setting()),
              AllOf(ExitsWith(2, "would round differently (" + library()),
                    ExitsWith(2, "--allow_mixed_hardware")));
  EXPECT_FALSE(local_file_system().exists(path("a/model")));
  EXPECT_THAT(doctors_report(library_setting()),
              HasSubstr("would round differently (" + library()));
  ASSERT_THAT(train_mixed(library_setting(), {"--allow_mixed_hardware"}), Succeeds());
  EXPECT_THAT(ckpt({"inspect", path("a")}).out, testing::ContainsRegex(library() + "[0-9.]+ \\+ "));
}

/// Of GPUs and libraries that only the simulated GPU can pose as. A card skips no `/cuda` test, so
/// these have another name.
class OtherGpuTest : public NumericsTest {
 protected:
  void SetUp() override {
    if (!on_simulated_gpu()) GTEST_SKIP() << "it needs the simulated GPU";
  }
};
INSTANTIATE_TEST_SUITE_P(, OtherGpuTest, testing::Values(Device::kCuda),
                         [](auto&) { return "simulated"; });

TEST_P(OtherGpuTest, GpusOfOneNameMayStillDiffer) {
  EXPECT_THAT(train_mixed("SIMULATED_GPU_MULTIPROCESSORS=114"),
              ExitsWith(2, "(multiprocessors: 132 against 114)"));
  ASSERT_EQ(train("a", {"--stop_at_step=1"}).code, 75);
  EXPECT_THAT(train_with("SIMULATED_GPU_CUBLAS=130100", "a"),
              ExitsWith(0, "here on (cuBLASLt: 12.8.0, then 13.1.0)"));
}

TEST_P(OtherGpuTest, AProcessWithHalfTheMultiprocessorsRunsRecurrentLayersStepByStep) {
  const Words lstm = {
      "model={ layer { embedding { dim: 4 } } layer { lstm { units: 4 } } "
      "layer { sequence_pool {} } layer { linear {} } }"};
  ASSERT_THAT(train("whole", lstm), Succeeds());
  ASSERT_THAT(train_with("SIMULATED_GPU_USABLE_MULTIPROCESSORS=66", "half", lstm), Succeeds());
  EXPECT_THAT(logged("half", "train", "loss"), Near(logged("whole", "train", "loss"), 1e-4F));
  EXPECT_THAT(ckpt({"inspect", path("half")}).out, HasSubstr("persistent RNN kernels: no"));
}

TEST_P(OtherGpuTest, ADriverThatCannotRunOurKernelsIsRefusedBeforeTheDataIsRead) {
  EXPECT_THAT(train_with("SIMULATED_GPU_DRIVER=12040", "a", {"data.train=" + path("nowhere.csv")}),
              ExitsWith(2, "install a driver for CUDA 12.8 or later"));
  EXPECT_THAT(doctors_report("SIMULATED_GPU_DRIVER=12040"),
              testing::ContainsRegex("GPU set-up .*no code that the GPU and its driver can run"));
}

TEST_P(OtherGpuTest, ARankWithoutAGpuIsNamed) {
  EXPECT_THAT(train_mixed("CUDA_VISIBLE_DEVICES="),
              ExitsWith(2, "no GPU can be used by rank 1 on " + host_name() +
                               ": no simulated GPU is visible\n"));
}

TEST_P(OtherGpuTest, AnOldNcclIsRefusedOnlyWhereItIsNeeded) {
  EXPECT_THAT(train_with("SIMULATED_GPU_NCCL=21304", "a", {}, 2),
              ExitsWith(2, "NCCL is 2.13.4, and several GPUs need 2.14 or later"));
  EXPECT_THAT(train_with("SIMULATED_GPU_NCCL=21304", "a"), Succeeds());
}

}  // namespace lockstep
