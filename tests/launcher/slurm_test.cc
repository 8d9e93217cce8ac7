#include <cstdlib>

#include "base/local_files.h"
#include "base/text.h"
#include "launcher/hosts/slurm.h"
#include "launcher/hosts/starter.h"
#include "tests/support/checks.h"

namespace lockstep::launcher {

using testing::Contains;

/// Job 7, on the nodes a and b, with what Slurm 22.05 and 24.11 tell a batch script.
class SlurmJob : public testing::Test {
 protected:
  std::optional<Allocation> read(const std::string& host = "login") const {
    const auto variable = [&](const char* name) {
      return variables_.contains(name) ? std::optional(variables_.at(name)) : std::nullopt;
    };
    const auto scontrol = [&](const std::vector<std::string>& arguments) {
      return arguments[1] == "hostnames" ? split_list(arguments[2]) : split_list(details_, '\n');
    };
    return read_allocation({variable, scontrol, host, step_daemon_});
  }
  Allocation allocation(const std::string& host = "login") const {
    return read(host).value_or(Allocation());
  }

  std::map<std::string, std::string> variables_ = {
      {"SLURM_JOB_ID", "7"}, {"SLURM_JOB_NODELIST", "a,b"}, {"SLURM_TASKS_PER_NODE", "8(x2)"}};
  std::string step_daemon_;
  std::string details_ = "JobId=7 JobName=x\n  Nodes=a,b CPU_IDs=0-7 Mem=0 GRES=gpu:2(IDX:0-1)";
};

TEST_F(SlurmJob, HasTheGpusOfEachNodeAndOfNoOtherMemberOfItsArray) {
  details_ = R"(JobId=7 ArrayJobId=7 ArrayTaskId=1 JobName=x
      NumNodes=2 NumCPUs=4
      JOB_GRES=gpu:4
        Nodes=a CPU_IDs=0-1 Mem=0 GRES=gpu:a100:2(IDX:0,2),gpu:1g.5gb:1(IDX:3),nic:1(IDX:0)
        Nodes=b CPU_IDs=0-1 Mem=0 GRES=gpu:1(IDX:0),gpumem:9(CNT:9)
      TresPerNode=gres/gpu:a100:1,gres/nic:1,gres:gpumem:9
      JobId=8 ArrayJobId=7 ArrayTaskId=0 JobName=x
        Nodes=b CPU_IDs=2-3 Mem=0 GRES=gpu:5(IDX:1-5))";
  EXPECT_EQ(allocation().gpu_slots(), (Hosts{{"a", 3}, {"b", 1}}));
  EXPECT_THAT(allocation().other_resources, ElementsAre("nic:1", "gpumem:9"));
  details_ = "JobId=7 JobName=x\nNodes=a,b CPU_IDs=0-1 Mem=0 GRES=";
  EXPECT_THAT(allocation().gpus, IsEmpty());
}

TEST_F(SlurmJob, NamesItsTaskCountInAnyOfThreeWays) {
  EXPECT_FALSE(allocation().names_task_count);
  for (const char* name : {"SLURM_NTASKS", "SLURM_NTASKS_PER_NODE", "SLURM_NTASKS_PER_GPU"}) {
    variables_[name] = "16";
    EXPECT_TRUE(allocation().names_task_count) << name;
    variables_.erase(name);
  }
}

TEST_F(SlurmJob, IsSeenFromTheShellOfSallocButNotFromATask) {
  variables_["SLURM_STEP_NUM_TASKS"] = "1";
  variables_["SLURM_STEP_ID"] = "4294967290";
  EXPECT_EQ(allocation().tasks, (Hosts{{"a", 8}, {"b", 8}}));
  variables_["SLURM_STEP_ID"] = "0";
  EXPECT_FALSE(read());
}

TEST_F(SlurmJob, IgnoresWhatItInheritedFromTheTaskThatSubmittedIt) {
  variables_.insert({{"SLURM_STEP_NUM_TASKS", "1"}, {"SLURM_STEP_ID", "0"}, {"SLURM_NTASKS", "1"}});
  step_daemon_ = "slurmstepd: [7.0]";
  EXPECT_FALSE(read());
  step_daemon_ = "slurmstepd: [7.batch]";
  EXPECT_EQ(allocation().tasks, (Hosts{{"a", 8}, {"b", 8}}));
  EXPECT_FALSE(allocation().names_task_count);
}

TEST_F(SlurmJob, KnowsALoginHostFromANode) {
  EXPECT_EQ(allocation("login").own_node, "");
  EXPECT_EQ(allocation("a.example.org").own_node, "a");
  variables_["SLURMD_NODENAME"] = "b";
  EXPECT_EQ(allocation("ip-10-0-0-2").own_node, "b");
}

namespace {

constexpr RankWish kOnCpus{.may_use_gpus = false};

/// The nodes are a, b and so on.
Allocation granted(const std::vector<int>& tasks, const std::vector<int>& gpus, bool is_named) {
  Allocation allocation{.names_task_count = is_named};
  for (size_t i = 0; i < tasks.size(); ++i) {
    const std::string name(1, static_cast<char>('a' + i));
    allocation.tasks.push_back({name, tasks[i]});
    if (i < gpus.size()) allocation.gpus[name] = gpus[i];
  }
  return allocation;
}

Command step(const Allocation& allocation, const Hosts& placement, StartRequest request = {}) {
  const TemporaryDirectory scratch;
  request.program = {"true"};
  return srun_command({Starter::kSrun, placement, scratch.path(), false, allocation}, request);
}

}  // namespace

TEST(SlurmLayout, WithoutATaskCountEachGpuGetsARank) {
  EXPECT_EQ(choose_slots(granted({8, 8}, {2, 1}, false), {}), (Hosts{{"a", 2}, {"b", 1}}));
  EXPECT_EQ(choose_slots(granted({1, 1}, {4, 4}, false), {}), (Hosts{{"a", 4}, {"b", 4}}));
  EXPECT_EQ(choose_slots(granted({8, 8}, {2, 2}, false), {3}), (Hosts{{"a", 2}, {"b", 2}}));
}

TEST(SlurmLayout, WithoutGpusToUseEachTaskGetsARank) {
  EXPECT_EQ(choose_slots(granted({8, 8}, {}, false), {}), (Hosts{{"a", 8}, {"b", 8}}));
  EXPECT_EQ(choose_slots(granted({8, 8}, {2, 2}, false), kOnCpus), (Hosts{{"a", 8}, {"b", 8}}));
}

TEST(SlurmLayout, ANamedTaskCountHoldsUnlessNprocAsksForMore) {
  const Allocation allocation = granted({1, 1}, {2, 2}, true);
  EXPECT_EQ(choose_slots(allocation, {}), allocation.tasks);
  EXPECT_EQ(choose_slots(allocation, {2}), allocation.tasks);
  EXPECT_EQ(choose_slots(allocation, {4}), allocation.gpu_slots());
  EXPECT_EQ(choose_slots(granted({4, 4}, {2, 2}, true), {}), (Hosts{{"a", 4}, {"b", 4}}));
}

TEST(SlurmLayout, TasksMoveToWhereTheGpusAre) {
  EXPECT_EQ(choose_slots(granted({3, 1}, {2, 2}, true), {}), (Hosts{{"a", 2}, {"b", 2}}));
  EXPECT_EQ(choose_slots(granted({2, 1}, {1, 3}, true), {}), (Hosts{{"a", 1}, {"b", 2}}));
}

TEST(SlurmLayout, OneNodeNeedsSrunOnlyForItsTasksOrFromAnotherHost) {
  const auto stays = [](Allocation allocation, const RankWish& wish) {
    EXPECT_FALSE(stays_on_this_host(allocation, wish));
    allocation.own_node = allocation.tasks[0].name;
    return stays_on_this_host(allocation, wish);
  };
  EXPECT_TRUE(stays(granted({1}, {4}, true), {}));
  EXPECT_TRUE(stays(granted({2}, {1}, false), {}));
  EXPECT_TRUE(stays(granted({2}, {}, true), {3}));
  EXPECT_FALSE(stays(granted({2}, {2}, true), {}));
  EXPECT_FALSE(stays(granted({2}, {1}, false), kOnCpus));
  EXPECT_FALSE(stays(granted({1, 1}, {1, 1}, false), {}));
  EXPECT_EQ(choose_slots(granted({1}, {4}, true), {}), (Hosts{{"a", 4}}));
  EXPECT_EQ(choose_slots(granted({2}, {}, true), {3}), (Hosts{{"a", 3}}));
}

TEST(SlurmLayout, WarnsOfTooManyOrTooFewGpus) {
  const Allocation allocation = granted({1, 1}, {2, 2}, true);
  EXPECT_THAT(gpu_mismatch(allocation, {}, 2), HasSubstr("4 GPUs for 2 ranks; --nproc 4"));
  EXPECT_THAT(gpu_mismatch(allocation, {}, 8), HasSubstr("4 GPUs for 8 ranks"));
  EXPECT_EQ(gpu_mismatch(allocation, {}, 4), "");
  EXPECT_EQ(gpu_mismatch(allocation, kOnCpus, 2), "");
  EXPECT_EQ(gpu_mismatch(granted({1, 1}, {}, true), {}, 2), "");
}

TEST(Srun, AsksForAllGpusOfTheNodesThatItUsesAndInheritsNoRequest) {
  Allocation allocation = granted({2, 2, 2}, {2, 2, 1}, true);
  allocation.other_resources = {"nic:1"};
  const Command even = step(allocation, {{"a", 2}, {"b", 1}});
  EXPECT_THAT(even.words,
              testing::IsSupersetOf({"--gpus-per-node=2", "--gres=nic:1", "--overlap"}));
  EXPECT_THAT(even.removed_variables,
              testing::IsSupersetOf({"SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU",
                                     "SLURM_TRES_PER_TASK", "SLURM_GPU_BIND"}));
  EXPECT_THAT(step(allocation, {{"b", 2}, {"c", 1}}).words,
              AllOf(Contains("--gpus=3"), Not(Contains("--overlap"))));
}

TEST(Srun, AsksForNoGpuForAProbeAndSaysNothingOfThemInAJobThatHasNone) {
  EXPECT_THAT(step(granted({2, 2}, {2, 2}, true), {{"b"}}, {.needs_gpus = false}).words,
              AllOf(Contains("--gres=none"), Each(Not(HasSubstr("--gpus")))));
  EXPECT_THAT(step(granted({2, 2}, {}, true), {{"b"}}).words, Each(Not(HasSubstr("--g"))));
}

TEST(Srun, SharesTheCpusIfRanksOutnumberTasks) {
  const Allocation allocation = granted({1, 1}, {2, 2}, true);
  ::setenv("SLURM_CPUS_PER_TASK", "4", 1);
  EXPECT_THAT(step(allocation, allocation.tasks).words,
              AllOf(Contains("--cpus-per-task=4"), Not(Contains("--overcommit"))));
  EXPECT_THAT(step(allocation, allocation.gpu_slots()).words,
              AllOf(Not(Contains("--cpus-per-task=4")), Contains("--overcommit")));
  ::unsetenv("SLURM_CPUS_PER_TASK");
}

TEST(Srun, UsesPmixUnlessAnotherMpiIsNamed) {
  const Allocation allocation = granted({2}, {}, true);
  for (const auto& [type, count] : {std::pair{"none", 1}, {"pmi2", 0}}) {
    ::setenv("SLURM_MPI_TYPE", type, 1);
    const Command command = step(allocation, allocation.tasks, {.needs_mpi = true});
    EXPECT_EQ(std::ranges::count(command.words, "--mpi=pmix"), count) << type;
  }
  ::unsetenv("SLURM_MPI_TYPE");
}

}  // namespace lockstep::launcher
