#include "comm/world.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/local_files.h"
#include "base/process.h"
#include "base/text.h"
#include "comm/deadline.h"
#include "comm/mpi.h"

namespace lockstep::comm {
namespace {

/// What every rank sends first. Most messages fit, and then need no second round.
struct Envelope {
  uint64_t size = 0;
  std::array<char, 120> text = {};
};

/// A command in the shell of `srun --pty` has the variables of that shell's task, and is none
/// itself. The variables cannot tell, since the tasks of a further srun inherit them. But those
/// have no terminal, and only a shell's job control takes a process out of its task's process
/// group.
bool is_typed_into_srun_shell() {
  return environment("SLURM_PTY_PORT") && !environment("OMPI_COMM_WORLD_SIZE") &&
         ::getpgrp() != ::getsid(0) && FileDescriptor(::open("/dev/tty", O_RDONLY | O_CLOEXEC));
}

bool started_by_mpi_launcher() {
  if (environment("OMPI_COMM_WORLD_SIZE")) return true;
  // A task can start MPI only once, and the only task of a step may be a script with many commands.
  if (environment("SLURM_STEP_NUM_TASKS") == "1" &&
      environment("PMIX_NAMESPACE").value_or("").starts_with("slurm.")) {
    return false;
  }
  return environment("PMIX_RANK") || environment("PMI_RANK");
}

/// By what the starter says, since MPI has not started yet.
bool is_on_one_host() {
  const std::optional<std::string> ranks = environment("OMPI_COMM_WORLD_SIZE");
  return ranks ? ranks == environment("OMPI_COMM_WORLD_LOCAL_SIZE")
               : environment("SLURM_STEP_NUM_NODES") == "1";
}

/// Open MPI's other transports would listen on the network, even with no peer there.
void keep_to_shared_memory() {
  set_default_environment("OMPI_MCA_pml", "ob1");
  set_default_environment("OMPI_MCA_btl", "self,vader");
}

/// Without room for their shared memory, PMIx and Open MPI abort or hang, and blame other things.
void check_room_for_shared_memory() {
  // PMIx's tables and one rank's segment, which has 16 MiB or 4 MiB. The segments are sparse.
  constexpr uint64_t kNeededBytes = (OMPI_MAJOR_VERSION >= 5 ? 17 : 13) << 20;
  const auto check = [](const std::string& directory) {
    const std::string lack = find_lack_of_space(directory, kNeededBytes);
    if (!lack.empty()) throw RuntimeError("MPI needs {}, but {}", format_bytes(kNeededBytes), lack);
  };
  if (const auto directory = environment("PMIX_SERVER_TMPDIR")) check(*directory);
  if (environment("OMPI_COMM_WORLD_LOCAL_SIZE") == "1") return;
  // Open MPI does without a /dev/shm that it cannot write.
  const std::string segments =
      environment("OMPI_MCA_btl_vader_backing_directory").value_or(kSharedMemoryDirectory);
  if (::access(segments.c_str(), W_OK) == 0) check(segments);
}

/// A starter that cannot talk to this MPI starts each process as a world of its own, and all of
/// them would train the whole job.
void check_against_starter(int world_size) {
  const auto count = [](const char* name) { return parse_integer(environment(name).value_or("")); };
  std::optional<int64_t> ranks = count("OMPI_COMM_WORLD_SIZE");
  // Under an mpirun, the task count is that of its own step.
  const std::optional<int64_t> tasks = ranks ? std::nullopt : count("SLURM_STEP_NUM_TASKS");
  if (tasks && *tasks != world_size) {
    throw InputError(
        "srun started {} tasks, but MPI sees {}; use srun --mpi=pmix, or unset "
        "SLURM_STEP_NUM_TASKS if each task is to work alone",
        *tasks, world_size);
  }
  if (!ranks) ranks = count("PMI_SIZE");
  if (ranks && *ranks != world_size) {
    throw InputError(
        "mpirun started {} ranks, but MPI sees {}; use the mpirun of the MPI that `--version` "
        "names",
        *ranks, world_size);
  }
}

}  // namespace

World::World() {
  const bool is_alone = is_typed_into_srun_shell();
  uses_mpi_ = !is_alone && started_by_mpi_launcher();
  if (uses_mpi_) {
    if (is_on_one_host()) keep_to_shared_memory();
    check_room_for_shared_memory();
    const progress::WaitScope waiting("the other ranks to start");
    ExitDeadline deadline("the other ranks to start");
    deadline.arm(timeout_);
    int provided = 0;
    check_mpi(mpi().MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided));
    check_mpi(mpi().MPI_Comm_set_errhandler(mpi().world, mpi().errors_return));
    check_mpi(mpi().MPI_Comm_rank(mpi().world, &rank_));
    check_mpi(mpi().MPI_Comm_size(mpi().world, &size_));
  }
  if (!is_alone) check_against_starter(size_);
  hosts_ = exchange(host_name());
}

std::vector<std::string> World::exchange(std::string_view message) {
  if (size_ == 1) return {std::string(message)};
  Envelope mine{.size = message.size()};
  message.copy(mine.text.data(), mine.text.size());
  std::vector<Envelope> envelopes(size_);
  MpiRequests requests;
  check_mpi(mpi().MPI_Iallgather(&mine, sizeof(mine), mpi().byte, envelopes.data(), sizeof(mine),
                                 mpi().byte, mpi().world, requests.add()));
  requests.wait(timeout_, "the other ranks");

  std::vector<std::string> messages;
  std::vector<int> tail_sizes;
  std::vector<int> tail_offsets;
  size_t total = 0;
  for (const Envelope& envelope : envelopes) {
    messages.emplace_back(envelope.text.data(), std::min(envelope.size, envelope.text.size()));
    tail_offsets.push_back(static_cast<int>(total));
    tail_sizes.push_back(static_cast<int>(envelope.size - messages.back().size()));
    total += envelope.size - messages.back().size();
  }
  if (total == 0) return messages;
  if (total > INT_MAX) throw RuntimeError("cannot exchange {} at once", format_bytes(total));

  std::string tails(total, '\0');
  check_mpi(mpi().MPI_Iallgatherv(message.data() + messages[rank_].size(), tail_sizes[rank_],
                                  mpi().byte, tails.data(), tail_sizes.data(), tail_offsets.data(),
                                  mpi().byte, mpi().world, requests.add()));
  requests.wait(timeout_, "the other ranks");
  for (int peer = 0; peer < size_; ++peer) {
    messages[peer].append(tails, tail_offsets[peer], tail_sizes[peer]);
  }
  return messages;
}

std::string World::all_to_all(std::string_view messages) {
  std::string mine(messages);
  if (size_ == 1) return mine;
  const auto each = static_cast<int>(messages.size() / size_);
  MpiRequests requests;
  check_mpi(mpi().MPI_Ialltoall(messages.data(), each, mpi().byte, mine.data(), each, mpi().byte,
                                mpi().world, requests.add()));
  requests.wait(timeout_, "the other ranks");
  return mine;
}

void World::note_own_error(std::string_view message) {
  progress::own_board().own_error.set(message);
}

std::vector<int> World::local_ranks() const {
  std::vector<int> ranks;
  for (int peer = 0; peer < size_; ++peer) {
    if (hosts_[peer] == hosts_[rank_]) ranks.push_back(peer);
  }
  return ranks;
}

int World::local_rank() const {
  return static_cast<int>(std::count(hosts_.begin(), hosts_.begin() + rank_, hosts_[rank_]));
}

void World::leave(ExitCode code) {
  if (!uses_mpi_) return;
  ExitDeadline deadline("MPI to shut down", code);
  deadline.arm(std::min(timeout_, Seconds(30)));
  mpi().MPI_Barrier(mpi().world);
  mpi().MPI_Finalize();
  uses_mpi_ = false;
}

}  // namespace lockstep::comm

#ifdef __SANITIZE_ADDRESS__
/// Open MPI leaks in plug-ins that it has unloaded by the end, which no suppression can name.
extern "C" int __lsan_is_turned_off() { return lockstep::comm::started_by_mpi_launcher() ? 1 : 0; }
#endif
