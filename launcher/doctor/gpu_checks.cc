#include "launcher/doctor/gpu_checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"

namespace lockstep::launcher {
namespace {

/// A runtime works with any driver for its own major version or a later one.
bool is_driver_too_old(const TrainerFacts& facts) {
  const auto major = [](const std::string& version) {
    return parse_integer(version.substr(0, version.find('.'))).value_or(0);
  };
  return !facts.cuda_driver().empty() && major(facts.cuda_driver()) < major(facts.cuda_runtime());
}

void judge_driver(const HostExam& exam, bool needs_gpu, Findings& findings) {
  const TrainerFacts& facts = exam.trainer.facts;
  const auto absence = [&](const char* text, const std::string& remedy) {
    if (needs_gpu) {
      findings.problem("driver", exam.host.name, text, remedy + ", or pass --device cpu");
    } else {
      findings.fine("driver", exam.host.name, text);
    }
  };
  const std::string versions = fmt::format("for CUDA {}, and the trainer is built with {}",
                                           facts.cuda_driver(), facts.cuda_runtime());
  if (facts.cuda_runtime().empty()) {
    absence("the trainer is built without CUDA", "build it again with nvcc in PATH");
  } else if (facts.cuda_driver().empty()) {
    absence("no NVIDIA driver",
            fmt::format("install one for CUDA {}; start a container with --gpus all",
                        facts.cuda_runtime()));
  } else if (is_driver_too_old(facts) && facts.gpu().empty()) {
    findings.problem(
        "driver", exam.host.name, "too old: " + versions,
        fmt::format("install a driver for CUDA {}, or build with CUDA {}, or pass --device cpu",
                    facts.cuda_runtime(), facts.cuda_driver()));
  } else {
    findings.fine("driver", exam.host.name, versions);
  }
}

std::string describe_gpus(const TrainerFacts& facts) {
  std::map<std::string, int> counts;
  for (const std::string& model : facts.gpu()) ++counts[model];
  std::vector<std::string> parts;
  for (const auto& [model, count] : counts) parts.push_back(fmt::format("{} x {}", count, model));
  return join(parts);
}

void judge_devices(const Setup& setup, const HostExam& exam, bool needs_gpu, Findings& findings) {
  const TrainerFacts& facts = exam.trainer.facts;
  const std::string& host = exam.host.name;
  const bool lacks_some = facts.gpu_size() < exam.host.slots && !setup.share_gpu;
  if (!facts.gpu().empty() && lacks_some) {
    findings.problem("GPUs", host,
                     fmt::format("{} for {} ranks", describe_gpus(facts), exam.host.slots),
                     "start one rank for each GPU, by --nproc or the hostfile's slots; check "
                     "CUDA_VISIBLE_DEVICES");
  } else if (!facts.gpu().empty()) {
    findings.fine("GPUs", host, describe_gpus(facts));
  } else if (!needs_gpu && !facts.has_unusable_gpu()) {
    findings.fine("GPUs", host, "none, so the job runs on CPUs");
  } else if (!facts.cuda_driver().empty() && !is_driver_too_old(facts)) {
    findings.problem(
        "GPUs", host, "none can be used: " + facts.why_no_gpu(),
        facts.has_unusable_gpu()
            ? "see what nvidia-smi says there; after a driver update, reboot; or pass --device cpu"
            : "check CUDA_VISIBLE_DEVICES, ask Slurm for GPUs with --gpus-per-node, or pass "
              "--device cpu");
  }
}

void judge_nccl(const std::vector<HostExam>& hosts, Findings& findings) {
  std::set<std::string> versions;
  for (const HostExam& exam : hosts) {
    const TrainerFacts& facts = exam.trainer.facts;
    if (facts.gpu().empty()) continue;
    if (facts.nccl_trouble().empty()) {
      findings.fine("NCCL", exam.host.name, facts.nccl());
      versions.insert(facts.nccl());
    } else {
      findings.problem("NCCL", exam.host.name, facts.nccl_trouble(),
                       fmt::format("install a current NCCL for CUDA {} (the package libnccl2)",
                                   facts.cuda_runtime()));
    }
  }
  if (versions.size() < 2) return;
  findings.problem("NCCL", "", "the hosts have different versions",
                   "install the same one everywhere, or put a shared one first in LD_LIBRARY_PATH");
}

}  // namespace

bool would_use_gpus(const Examination& exam) {
  if (exam.setup.device == config::DeviceChoice::kCpu) return false;
  return exam.setup.device == config::DeviceChoice::kCuda ||
         std::ranges::any_of(
             exam.hosts, [](const HostExam& host) { return !host.trainer.facts.gpu().empty(); });
}

void judge_gpus(const Examination& exam, Findings& findings) {
  if (exam.setup.device == config::DeviceChoice::kCpu) {
    findings.fine("GPUs", "", "not needed with --device cpu");
    return;
  }
  std::vector<HostExam> hosts;
  std::ranges::copy_if(exam.hosts, std::back_inserter(hosts), &HostExam::runs_the_trainer);
  const bool needs_gpu = would_use_gpus(exam);
  for (const HostExam& host : hosts) judge_driver(host, needs_gpu, findings);
  for (const HostExam& host : hosts) judge_devices(exam.setup, host, needs_gpu, findings);
  if (total_slots(exam.working_hosts()) > 1) judge_nccl(hosts, findings);
}

bool may_try_gpus(const Examination& exam) {
  Findings findings;
  judge_gpus(exam, findings);
  return would_use_gpus(exam) && findings.problem_count() == 0 && !exam.run_directory.is_in_use;
}

void judge_gpu_collectives(const Examination& exam, const Answer<CollectiveFacts>& answer,
                           Findings& findings) {
  const char* topic = "NCCL allreduce";
  const int ranks = answer.facts.world_size();
  if (!would_use_gpus(exam)) return;
  if (!may_try_gpus(exam)) {
    findings.note(topic, "",
                  exam.run_directory.is_in_use
                      ? "not tried, since the running job may need all GPU memory"
                      : "not tried until the GPUs are in order");
  } else if (!answer.facts.gpus_compute()) {
    findings.problem("GPU set-up", "", answer.trouble,
                     "if that names no cure, see that nvidia-smi shows each GPU sound and free");
  } else if (!answer.facts.gpus_work()) {
    findings.problem(topic, "", answer.trouble,
                     "set NCCL_DEBUG=WARN for NCCL's own account; between hosts, set "
                     "NCCL_SOCKET_IFNAME to the network that joins them, and try "
                     "NCCL_IB_DISABLE=1; within one, try NCCL_P2P_DISABLE=1");
  } else if (ranks == 1) {
    findings.note(topic, "",
                  "the GPU computes, and one rank needs none; --nproc 2 --share_gpu tries one");
  } else {
    findings.fine(topic, "", fmt::format("the sum is right on all {} ranks", ranks));
  }
}

}  // namespace lockstep::launcher
