#include "launcher/doctor/checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>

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

void check_driver(const HostFacts& node, bool needs_gpu, Findings& findings) {
  const TrainerFacts& facts = node.trainer.facts;
  const auto absence = [&](const char* text, const std::string& remedy) {
    if (needs_gpu) {
      findings.problem("driver", node.host.name, text, remedy + ", or pass --device cpu");
    } else {
      findings.fine("driver", node.host.name, text);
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
        "driver", node.host.name, "too old: " + versions,
        fmt::format("install a driver for CUDA {}, or build with CUDA {}, or pass --device cpu",
                    facts.cuda_runtime(), facts.cuda_driver()));
  } else {
    findings.fine("driver", node.host.name, versions);
  }
}

std::string describe_gpus(const TrainerFacts& facts) {
  std::map<std::string, int> counts;
  for (const std::string& model : facts.gpu()) ++counts[model];
  std::vector<std::string> parts;
  for (const auto& [model, count] : counts) parts.push_back(fmt::format("{} x {}", count, model));
  return join(parts);
}

void check_devices(const Setup& setup, const HostFacts& node, bool needs_gpu, Findings& findings) {
  const TrainerFacts& facts = node.trainer.facts;
  const std::string& host = node.host.name;
  const bool lacks_some = facts.gpu_size() < node.host.slots && !setup.share_gpu;
  if (!facts.gpu().empty() && lacks_some) {
    findings.problem("GPUs", host,
                     fmt::format("{} for {} ranks", describe_gpus(facts), node.host.slots),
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

void check_nccl(const std::vector<HostFacts>& hosts, Findings& findings) {
  std::set<std::string> versions;
  for (const HostFacts& node : hosts) {
    const TrainerFacts& facts = node.trainer.facts;
    if (facts.gpu().empty()) continue;
    if (facts.nccl_trouble().empty()) {
      findings.fine("NCCL", node.host.name, facts.nccl());
      versions.insert(facts.nccl());
    } else {
      findings.problem("NCCL", node.host.name, facts.nccl_trouble(),
                       fmt::format("install a current NCCL for CUDA {} (the package libnccl2)",
                                   facts.cuda_runtime()));
    }
  }
  if (versions.size() < 2) return;
  findings.problem("NCCL", "", "the hosts have different versions",
                   "install the same one everywhere, or put a shared one first in LD_LIBRARY_PATH");
}

/// Whether the job would run on GPUs: as in the trainer, if it is told to or any host has one.
bool would_use_gpus(const ClusterFacts& cluster) {
  if (cluster.setup.device == config::DeviceChoice::kCpu) return false;
  return cluster.setup.device == config::DeviceChoice::kCuda ||
         std::ranges::any_of(cluster.hosts, [](const HostFacts& host) {
           return !host.trainer.facts.gpu().empty();
         });
}

/// Checks what each host has. It needs no collectives yet.
void check_gpus(const ClusterFacts& cluster, Findings& findings) {
  if (cluster.setup.device == config::DeviceChoice::kCpu) {
    findings.fine("GPUs", "", "not needed with --device cpu");
    return;
  }
  std::vector<HostFacts> hosts;
  std::ranges::copy_if(cluster.hosts, std::back_inserter(hosts), &HostFacts::runs_the_trainer);
  const bool needs_gpu = would_use_gpus(cluster);
  for (const HostFacts& host : hosts) check_driver(host, needs_gpu, findings);
  for (const HostFacts& host : hosts) check_devices(cluster.setup, host, needs_gpu, findings);
  if (total_slots(cluster.working_hosts()) > 1) check_nccl(hosts, findings);
}

/// Checks how the GPUs did in collectives whose MPI part has worked.
void check_gpu_collectives(const ClusterFacts& cluster, const Answer<CollectiveFacts>& answer,
                           Findings& findings) {
  const char* topic = "NCCL allreduce";
  const int ranks = answer.facts.world_size();
  if (!would_use_gpus(cluster)) return;
  if (!may_try_gpus(cluster)) {
    findings.note(topic, "",
                  cluster.run_directory.is_in_use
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

constexpr uint64_t kMegabyte = 1'000'000;

std::string remedy_for_lost_host(Starter starter, const std::string& trouble) {
  if (trouble.find("cannot reach the launcher") != std::string::npos) {
    return "pass an --address of this host that the others can reach, and let them in through its "
           "firewall";
  }
  if (trouble.starts_with("cannot enter")) return "start from a directory that every host has";
  switch (starter) {
    case Starter::kLocalMpirun:
      return "see that `mpirun -np 1 true` works with your OMPI_MCA_* variables and TMPDIR";
    case Starter::kSrun:
      return "see that sinfo shows the node up, that `srun --mpi=list` offers pmix, and that the "
             "launcher is at the same path there";
    case Starter::kMpirunOverSsh: break;
  }
  return "see that `ssh HOST mpirun --version` needs no password and gives this host's version, "
         "that the launcher "
         "is at the same path there, and that no firewall is in between; or take it off the "
         "hostfile";
}

void check_reach(const ClusterFacts& cluster, Findings& findings) {
  for (const HostFacts& host : cluster.hosts) {
    if (host.is_reached) {
      findings.fine("hosts", host.host.name, "reached");
    } else {
      findings.problem("hosts", host.host.name, "not reached: " + host.system.trouble,
                       remedy_for_lost_host(cluster.setup.hosts.starter, host.system.trouble));
    }
  }
}

void check_builds(const ClusterFacts& cluster, Findings& findings) {
  const char* copy = "copy one build to the same path on every host, or run it from shared storage";
  const HostFacts* first = nullptr;
  for (const HostFacts& host : cluster.hosts) {
    if (!host.is_reached) continue;
    const std::string& name = host.host.name;
    if (host.system.facts.build() != cluster.build) {
      findings.problem("build", name,
                       fmt::format("the launcher is {}, and this one {}", host.system.facts.build(),
                                   cluster.build),
                       copy);
    }
    if (!host.runs_the_trainer()) {
      // It names its build before it opens any library of NVIDIA's.
      const bool has_begun = !host.trainer.facts.build().empty();
      findings.problem("build", name,
                       "the trainer's check of itself failed: " + host.trainer.trouble,
                       has_begun ? "see that nvidia-smi answers there, or pass --device cpu"
                                 : fmt::format("see that {} runs there, and finds its libraries; a "
                                               "trainer of your own must answer --self_check",
                                               cluster.setup.trainer));
      continue;
    }
    if (first == nullptr) first = &host;
    const TrainerFacts& facts = host.trainer.facts;
    if (facts.checksum() != first->trainer.facts.checksum()) {
      findings.problem("build", name,
                       fmt::format("the trainer, of Lockstep {}, is not the same file as on {}",
                                   facts.build(), first->host.name),
                       copy);
    } else if (facts.build() != cluster.build) {
      findings.note("build", name,
                    fmt::format("the trainer is of Lockstep {}, and the launcher of {}",
                                facts.build(), cluster.build));
    } else {
      findings.fine("build", name, "Lockstep " + facts.build());
    }
  }
}

/// Such as "4.1", of "Open MPI v4.1.4". Empty for another MPI.
std::string open_mpi_series(std::string_view version) {
  if (!version.starts_with("Open MPI ")) return "";
  version.remove_prefix(std::min(version.find_first_of("0123456789"), version.size()));
  return std::string(version.substr(0, version.find('.', version.find('.') + 1)));
}

void check_mpi(const ClusterFacts& cluster, Findings& findings) {
  if (cluster.mpirun && !cluster.mpirun->trouble.empty()) {
    findings.problem("MPI", "", "no host was tried: " + cluster.mpirun->trouble,
                     "install Open MPI (the package openmpi-bin), or put its bin folder in PATH");
  } else if (cluster.mpirun && open_mpi_series(cluster.mpirun->facts.version).empty()) {
    findings.problem("MPI", "",
                     fmt::format("{} is not Open MPI's: {}", cluster.mpirun->facts.path,
                                 cluster.mpirun->facts.version),
                     "put Open MPI's bin folder first in PATH");
  }
  const std::string series = cluster.mpirun ? open_mpi_series(cluster.mpirun->facts.version) : "";
  const HostFacts* first = nullptr;
  for (const HostFacts& host : cluster.hosts) {
    if (!host.runs_the_trainer()) continue;
    if (first == nullptr) first = &host;
    const TrainerFacts& facts = host.trainer.facts;
    const std::string library = fmt::format("{}, from {}", facts.mpi(), facts.mpi_file());
    if (cluster.mpirun && !series.empty() && series != open_mpi_series(facts.mpi())) {
      findings.problem("MPI", host.host.name,
                       fmt::format("the trainer runs on {}, but {} is of {}", library,
                                   cluster.mpirun->facts.path, cluster.mpirun->facts.version),
                       "put the bin folder of the trainer's MPI first in PATH, or build the "
                       "trainer with the mpicxx beside this mpirun; check LD_LIBRARY_PATH");
    } else if (facts.mpi() != first->trainer.facts.mpi()) {
      findings.problem(
          "MPI", host.host.name,
          fmt::format("{}, but {} has {}", library, first->host.name, first->trainer.facts.mpi()),
          "install the same version on every host");
    } else {
      findings.fine("MPI", host.host.name, library);
    }
  }
}

void check_shared_memory(const ClusterFacts& cluster, Findings& findings) {
  // Open MPI 5 maps 16 MiB a rank, and NCCL several such buffers. Docker gives 64 MiB in all.
  const uint64_t for_each_rank = (would_use_gpus(cluster) ? 64 : 17) * kMegabyte;
  // On this host alone, Open MPI is told to use TMPDIR.
  const bool is_used =
      would_use_gpus(cluster) || cluster.setup.hosts.starter != Starter::kLocalMpirun;
  for (const HostFacts& host : cluster.hosts) {
    if (!host.is_reached) continue;
    const SystemFacts::SharedMemory& facts = host.system.facts.shared_memory();
    const uint64_t needed = is_used && host.host.slots > 1 ? for_each_rank * host.host.slots : 0;
    if (!facts.trouble().empty()) {
      findings.problem(
          "shared memory", host.host.name, "cannot use /dev/shm: " + facts.trouble(),
          "mount a tmpfs there with mode 1777, and remove what dead jobs have left in it");
    } else if (facts.free_bytes() < needed) {
      findings.problem(
          "shared memory", host.host.name,
          fmt::format("/dev/shm has {} free, and {} ranks should have {}",
                      format_bytes(facts.free_bytes()), host.host.slots, format_bytes(needed)),
          "start the container with --shm-size=1g or more, or remount /dev/shm with a larger size");
    } else {
      findings.fine("shared memory", host.host.name, "/dev/shm works, and has room");
    }
  }
}

void check_storage(const ClusterFacts& cluster, const HostFacts& host, Findings& findings) {
  const auto problem = [&](std::string text, std::string remedy) {
    findings.problem("run directory", host.host.name, std::move(text), std::move(remedy));
  };
  const char* share = "pick a --run_dir on storage that all hosts mount at the same path";
  const char* locks = "mount it with locks: NFS without nolock or local_lock, Lustre with flock";
  const std::string& path = cluster.setup.run_dir;
  const SystemFacts::Storage& facts = host.system.facts.storage();
  // An old checkpoint goes only once the new one is whole, and the model comes on top.
  const uint64_t needed = std::max(2 * cluster.run_directory.checkpoint_bytes, 100 * kMegabyte);
  if (!host.system.facts.has_storage()) {
    problem(fmt::format("the check of {} {}", path, host.system.trouble),
            "see that its file server answers there, and mount it again");
  } else if (!facts.is_shared()) {
    problem(path + " is not the directory that the launcher sees", share);
  } else if (!facts.write_trouble().empty()) {
    problem(facts.write_trouble(),
            "mount it writable there, for the same user id, and with room in your quota; a mounted "
            "object store may not rename");
  } else if (!host.writes_arrive) {
    problem(fmt::format("what is written to {} there does not reach the launcher", path), share);
  } else if (!facts.lock_trouble().empty()) {
    problem(facts.lock_trouble(), locks);
  } else if (facts.ignores_locks()) {
    problem("the launcher's lock does not hold there, so two jobs could share one run", locks);
  } else if (facts.free_bytes() < needed) {
    problem(fmt::format("{} is free, and a run should have {}", format_bytes(facts.free_bytes()),
                        format_bytes(needed)),
            "make room, or pick another --run_dir");
  } else {
    findings.fine("run directory", host.host.name,
                  path + " is shared, and can write, rename and lock");
  }
}

void check_run_directory(const ClusterFacts& cluster, Findings& findings) {
  if (cluster.run_directory.is_in_use) findings.note("run directory", "", "a job is running in it");
  if (!cluster.run_directory.trouble.empty()) {
    findings.problem(
        "run directory", "",
        fmt::format("{}: {}", cluster.setup.run_dir, cluster.run_directory.trouble),
        "pick a --run_dir that you may write, on storage that is up and has room and locks");
    return;
  }
  uint64_t least_free = UINT64_MAX;
  const int problems_before = findings.problem_count();
  for (const HostFacts& host : cluster.hosts) {
    if (!host.is_reached) continue;
    check_storage(cluster, host, findings);
    least_free = std::min(least_free, host.system.facts.storage().free_bytes());
  }
  if (least_free == UINT64_MAX || findings.problem_count() > problems_before) return;
  findings.fine("run directory", "", format_bytes(least_free) + " free");
}

void check_mix(const ClusterFacts& cluster, const std::string& mix, Findings& findings) {
  // If the job would use GPUs and they were not tried, the CPUs have been compared instead.
  if (mix.empty() || would_use_gpus(cluster) != may_try_gpus(cluster)) return;
  if (cluster.setup.allow_mixed_hardware) {
    findings.note("numerics", "", mix + ", so the bits depend on where each rank lands");
  } else {
    findings.problem(
        "numerics", "", mix + ", which the trainer refuses",
        "choose hosts and GPUs of one kind, by the hostfile, CUDA_VISIBLE_DEVICES or "
        "Slurm's --constraint; or pass --allow_mixed_hardware, and give up equal bits");
  }
}

void check_collectives(const ClusterFacts& cluster, const Answer<CollectiveFacts>& answer,
                       Findings& findings) {
  const char* topic = "MPI allreduce";
  const Hosts placement = cluster.working_hosts();
  const int ranks = total_slots(placement);
  const char* remedy = placement.size() > 1
                           ? "mend the problems above first; set OMPI_MCA_btl_tcp_if_include to "
                             "the network that joins the hosts, and let TCP through between them"
                           : "mend the problems above first, and check your OMPI_MCA_* variables";
  // Once MPI has worked, trouble is the GPUs' until they have worked too.
  const bool gpus_had_trouble = may_try_gpus(cluster) && !answer.facts.gpus_work();
  if (!answer.facts.mpi_works() || (!answer.trouble.empty() && !gpus_had_trouble)) {
    findings.problem(topic, "", answer.trouble, remedy);
  } else if (answer.facts.world_size() != ranks) {
    findings.problem(
        topic, "",
        fmt::format("{} ranks started, but MPI sees {}", ranks, answer.facts.world_size()),
        "start them with the trainer's own mpirun, or with srun --mpi=pmix");
  } else {
    findings.fine(topic, "",
                  ranks == 1 ? "the trainer starts, and one rank needs none"
                             : "the sum is right on all " + describe(placement));
    check_mix(cluster, answer.facts.mixed_hardware(), findings);
    check_gpu_collectives(cluster, answer, findings);
  }
}

}  // namespace

void Findings::fine(std::string topic, const std::string& host, std::string text) {
  add({Level::kFine, std::move(topic), {}, std::move(text)}, host);
}

void Findings::note(std::string topic, const std::string& host, std::string text) {
  add({Level::kNote, std::move(topic), {}, std::move(text)}, host);
}

void Findings::problem(std::string topic, const std::string& host, std::string text,
                       std::string remedy) {
  add({Level::kProblem, std::move(topic), {}, std::move(text), std::move(remedy)}, host);
}

void Findings::add(Finding finding, const std::string& host) {
  const auto content = [](const Finding& of) {
    return std::tie(of.level, of.topic, of.text, of.remedy);
  };
  auto same = std::ranges::find(findings_, content(finding), content);
  if (same == findings_.end()) same = findings_.insert(same, std::move(finding));
  if (!host.empty()) same->hosts.push_back(host);
}

int Findings::problem_count() const {
  return static_cast<int>(std::ranges::count(findings_, Level::kProblem, &Finding::level));
}

std::string Findings::report() const {
  constexpr std::array kLevelNames = {"ok", "note", "PROBLEM"};
  const std::string next_line = fmt::format("\n{:24}", "");
  std::string table;
  for (const Finding& finding : findings_) {
    std::string text =
        finding.hosts.empty() ? finding.text : join(finding.hosts) + ": " + finding.text;
    if (!finding.remedy.empty()) text += "\nto mend: " + finding.remedy;
    table += fmt::format("{:9}{:15}{}\n", kLevelNames.at(static_cast<size_t>(finding.level)),
                         finding.topic, join(split_list(text, '\n'), next_line));
  }
  const int count = problem_count();
  if (count == 0) return table + "no problem found\n";
  return table + counted(count, "problem") + " found\n";
}

Findings run_checks(const ClusterFacts& cluster) {
  Findings findings;
  check_reach(cluster, findings);
  check_builds(cluster, findings);
  check_mpi(cluster, findings);
  check_gpus(cluster, findings);
  check_shared_memory(cluster, findings);
  check_run_directory(cluster, findings);
  if (cluster.collectives) check_collectives(cluster, *cluster.collectives, findings);
  return findings;
}

bool may_try_gpus(const ClusterFacts& cluster) {
  Findings findings;
  check_gpus(cluster, findings);
  return would_use_gpus(cluster) && findings.problem_count() == 0 &&
         !cluster.run_directory.is_in_use;
}

}  // namespace lockstep::launcher
