#include "launcher/hosts/slurm.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "launcher/process/child_process.h"

namespace lockstep::launcher {
namespace {

/// The value of `key` in a line of words such as "Nodes=a Mem=0". Empty if it has none.
std::string field(const std::string& line, std::string_view key) {
  for (const std::string& word : split_list(line, ' ')) {
    if (word.starts_with(key)) return word.substr(key.size());
  }
  return "";
}

bool is_gpu(std::string_view resource) {
  return resource.substr(0, resource.find_first_of(":=")) == "gpu";
}

/// Of a list such as "gpu:a100:2(IDX:0,2),gpu:v100:1(IDX:3),nic:1(IDX:0)".
int count_gpus_in(std::string_view resources) {
  int64_t count = 0;
  for (const std::string& item : split_list(resources)) {
    const std::string resource = item.substr(0, item.find('('));
    if (is_gpu(resource))
      count += parse_integer(resource.substr(resource.rfind(':') + 1)).value_or(0);
  }
  return static_cast<int>(count);
}

/// No variable says how many GPUs the other nodes have.
void read_resources(const SlurmSource& source, const std::string& job, Allocation& allocation) {
  bool is_ours = false;  // The id of a job array brings up all of its members.
  for (const std::string& line : source.scontrol({"--details", "show", "job", job})) {
    if (line.starts_with("JobId=")) is_ours = field(line, "JobId=") == job;
    if (!is_ours) continue;
    if (line.starts_with("Nodes=")) {
      const int gpus = count_gpus_in(field(line, "GRES="));
      if (gpus == 0) continue;
      for (const std::string& node : source.scontrol({"show", "hostnames", field(line, "Nodes=")}))
        allocation.gpus[node] = gpus;
    } else if (line.starts_with("TresPerNode=")) {
      for (std::string resource : split_list(field(line, "TresPerNode="))) {
        if (resource.starts_with("gres:") || resource.starts_with("gres/")) resource.erase(0, 5);
        if (!is_gpu(resource)) allocation.other_resources.push_back(resource);
      }
    }
  }
}

bool is_task_of_srun(const SlurmSource& source) {
  constexpr std::string_view kInteractiveStep = "4294967290";
  // A batch job that was submitted from a task has inherited that task's variables.
  if (source.step_daemon.find(".batch]") != std::string::npos) return false;
  return source.variable("SLURM_STEP_NUM_TASKS") &&
         source.variable("SLURM_STEP_ID") != kInteractiveStep;
}

std::string step_daemon_title() {
  std::ifstream status("/proc/" + environment("SLURM_TASK_PID").value_or("0") + "/status");
  std::string title;
  for (std::string word; status >> word;) {
    if (word != "PPid:" || !(status >> word)) continue;
    std::getline(std::ifstream("/proc/" + word + "/cmdline"), title, '\0');
  }
  return title;
}

int usable_gpus(const Allocation& allocation, const RankWish& wish) {
  return wish.may_use_gpus ? total_slots(allocation.gpu_slots()) : 0;
}

}  // namespace

int Allocation::gpus_on(const std::string& node) const {
  const auto found = gpus.find(node);
  return found == gpus.end() ? 0 : found->second;
}

Hosts Allocation::gpu_slots() const {
  Hosts hosts;
  for (const Host& node : tasks) {
    if (gpus_on(node.name) > 0) hosts.push_back({node.name, gpus_on(node.name)});
  }
  return hosts;
}

std::optional<Allocation> read_allocation(const SlurmSource& source) {
  const std::optional<std::string> job = source.variable("SLURM_JOB_ID");
  const std::optional<std::string> nodes = source.variable("SLURM_JOB_NODELIST");
  const std::optional<std::string> tasks = source.variable("SLURM_TASKS_PER_NODE");
  if (!nodes || !tasks) return std::nullopt;
  if (is_task_of_srun(source)) {
    if (source.variable("SLURM_PTY_PORT") && source.variable("SLURM_PROCID") == "0" &&
        source.variable("SLURM_JOB_NUM_NODES").value_or("1") != "1") {
      log::warn("this is a task of srun, so all ranks stay on {}; salloc or sbatch would use {}",
                source.host, *nodes);
    }
    return std::nullopt;
  }

  Allocation allocation{
      .tasks = parse_allocation(source.scontrol({"show", "hostnames", *nodes}), *tasks)};
  // A count that does not fit is that of the job from which this one was submitted.
  allocation.names_task_count =
      source.variable("SLURM_NTASKS") == std::to_string(total_slots(allocation.tasks)) ||
      source.variable("SLURM_NTASKS_PER_NODE") || source.variable("SLURM_NTASKS_PER_GPU");
  // A node's name in Slurm need not be its host name.
  for (const std::string& name : {source.variable("SLURMD_NODENAME").value_or(""), source.host,
                                  source.host.substr(0, source.host.find('.'))}) {
    if (std::ranges::count(allocation.tasks, name, &Host::name) == 0) continue;
    allocation.own_node = name;
    break;
  }
  if (job) read_resources(source, *job, allocation);
  return allocation;
}

std::optional<Allocation> read_allocation() {
  const auto scontrol = [](std::vector<std::string> words) {
    words.insert(words.begin(), "scontrol");
    return output_lines(words, Seconds(60));
  };
  return read_allocation({environment, scontrol, host_name(), step_daemon_title()});
}

bool stays_on_this_host(const Allocation& allocation, const RankWish& wish) {
  if (allocation.tasks.size() > 1 || allocation.own_node.empty()) return false;
  if (!allocation.names_task_count && usable_gpus(allocation, wish) > 0) return true;
  return total_slots(allocation.tasks) < std::max(wish.ranks.value_or(0), 2);
}

Hosts choose_slots(const Allocation& allocation, const RankWish& wish) {
  const int gpus = usable_gpus(allocation, wish);
  const int tasks = total_slots(allocation.tasks);
  const bool goes_by_tasks = gpus == 0 || (allocation.names_task_count && tasks > 1);
  const int ranks = wish.ranks.value_or(goes_by_tasks ? tasks : gpus);

  // Slurm may deal out tasks without regard to GPUs, such as 3 and 1 to nodes with 2 each.
  const bool tasks_fit =
      ranks <= tasks && std::ranges::all_of(place(allocation.tasks, ranks), [&](const Host& node) {
        return node.slots <= allocation.gpus_on(node.name);
      });
  if (ranks <= gpus && !(goes_by_tasks && tasks_fit)) {
    return wish.ranks ? allocation.gpu_slots() : place(allocation.gpu_slots(), ranks);
  }
  Hosts slots = allocation.tasks;
  // Within one node, an allocation's task count need not bind us.
  if (slots.size() == 1) slots[0].slots = std::max(tasks, ranks);
  return slots;
}

std::string gpu_mismatch(const Allocation& allocation, const RankWish& wish, int ranks) {
  const int gpus = usable_gpus(allocation, wish);
  if (gpus == 0 || gpus == ranks) return "";
  return fmt::format("Slurm has granted {} for {}; --nproc {} starts one rank for each GPU",
                     counted(gpus, "GPU"), counted(ranks, "rank"), gpus);
}

}  // namespace lockstep::launcher
