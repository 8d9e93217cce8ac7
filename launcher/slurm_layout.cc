#include "launcher/slurm_layout.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/wording.h"

namespace lockstep::launcher {
namespace {

int usable_gpus(const Allocation& allocation, const RankWish& wish) {
  return wish.may_use_gpus ? total_slots(allocation.gpu_slots()) : 0;
}

}  // namespace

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
