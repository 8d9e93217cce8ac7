// NCCL's nonblocking communicator, over the MPI world that the ranks already share. A collective
// is work on a stream that cannot finish until its peers have run theirs.

#include <mpi.h>

#include <algorithm>
#include <deque>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/process.h"
#include "comm/nccl.h"
#include "tests/simulated_gpu/machine.h"

namespace simulated_gpu {
namespace {

/// Each kind of call has its own, so that calls which do not match hang, as NCCL's do.
enum Tag { kJoin = 7001, kAllreduce, kTransfer };

struct Message {
  int peer;
  std::string bytes;
};

/// Messages on their way. One that is given up is never destroyed, since MPI may yet write to it.
struct Exchange {
  std::vector<Message> sends;
  /// Each must have its size beforehand.
  std::vector<Message> receives;
  std::vector<MPI_Request> requests;

  void start(Tag tag) {
    for (auto& [peer, bytes] : receives) {
      MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, peer, tag, MPI_COMM_WORLD,
                &requests.emplace_back());
    }
    for (auto& [peer, bytes] : sends) {
      MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, peer, tag, MPI_COMM_WORLD,
                &requests.emplace_back());
    }
  }

  /// Never true if a peer is lost.
  bool is_done() {
    while (finished_ < requests.size() && !has_lost_peer_) {
      int done = 0;
      int size = 0;
      MPI_Status status;
      const int result = MPI_Test(&requests[finished_], &done, &status);
      has_lost_peer_ = result != MPI_SUCCESS && result != MPI_ERR_TRUNCATE;
      if (done == 0 || has_lost_peer_) return false;
      if (finished_ < receives.size()) {
        MPI_Get_count(&status, MPI_BYTE, &size);
        if (result == MPI_ERR_TRUNCATE ||
            std::cmp_not_equal(size, receives[finished_].bytes.size()))
          fault("two ranks disagree on the size of a collective");
      }
      ++finished_;
    }
    return !has_lost_peer_;
  }

  size_t finished_ = 0;
  bool has_lost_peer_ = false;
};

/// Device memory that goes to, or comes from, one rank.
struct Buffer {
  int peer;
  char* data;
  size_t bytes;
};

struct Call {
  Tag tag;
  cudaStream_t stream;
  std::vector<Buffer> sends;
  std::vector<Buffer> receives;
  /// Puts what has been received in its place.
  std::function<void(const Call&, const std::vector<Message>&)> finish;
};

std::string last_error;
/// Between ncclGroupStart and ncclGroupEnd.
std::optional<Call> group;
ncclComm_t group_comm = nullptr;

ncclResult_t refuse(const char* why) {
  last_error = why;
  return ncclInvalidUsage;
}

}  // namespace
}  // namespace simulated_gpu

struct ncclComm {
  int rank;
  int size;
  /// Until all ranks have joined, and have been found to have a GPU each.
  std::unique_ptr<simulated_gpu::Exchange> joining;
  /// A call reaches its stream only when the caller next asks about the communicator.
  std::optional<simulated_gpu::Call> pending;
  bool is_aborted = false;
  /// Of the allreduces so far, counted from a random number that the ranks share.
  unsigned allreduces;
};

namespace simulated_gpu {
namespace {

ncclResult_t submit(ncclComm_t comm, Call call) {
  const auto lock = enter();
  if (comm->joining || comm->pending) return refuse("an earlier call is still in progress");
  if (is_capturing(call.stream)) return refuse("collectives are not to be captured");
  for (const std::vector<Buffer>* buffers : {&call.sends, &call.receives}) {
    for (const auto& [peer, data, bytes] : *buffers) {
      if (peer < 0 || peer >= comm->size) return refuse("there is no such rank");
      if (!is_on_device(data, bytes)) return refuse("a buffer is not in device memory");
    }
  }
  comm->pending = std::move(call);
  return ncclInProgress;
}

/// It reads its buffers when the stream gets to it, and writes them when the last peer has.
Work work_of(ncclComm_t comm, Call call) {
  return [comm, call = std::move(call), exchange = static_cast<Exchange*>(nullptr)]() mutable {
    if (comm->is_aborted) return true;
    if (exchange == nullptr) {
      exchange = new Exchange;
      for (const auto& [peer, data, bytes] : call.sends)
        exchange->sends.push_back({peer, {data, bytes}});
      for (const auto& [peer, data, bytes] : call.receives)
        exchange->receives.push_back({peer, std::string(bytes, '\0')});
      exchange->start(call.tag);
    }
    if (!exchange->is_done()) return false;
    call.finish(call, exchange->receives);
    delete exchange;
    return true;
  };
}

void store_each(const Call& call, const std::vector<Message>& received) {
  for (size_t i = 0; i < received.size(); ++i)
    received[i].bytes.copy(call.receives[i].data, call.receives[i].bytes);
}

/// As in a ring, each slice is summed from another rank on. `turn` moves them all.
void store_sum(unsigned turn, const Call& call, const std::vector<Message>& received) {
  std::vector<std::vector<float>> terms;
  for (const Message& message : received) terms.push_back(lockstep::load_all<float>(message.bytes));
  const size_t ranks = terms.size();
  const size_t count = terms[0].size();
  auto* sums = reinterpret_cast<float*>(call.receives[0].data);
  for (size_t i = 0; i < count; ++i) {
    const size_t first = turn + i * ranks / count;
    sums[i] = terms[first % ranks][i];
    for (size_t next = first + 1; next < first + ranks; ++next) sums[i] += terms[next % ranks][i];
  }
}

ncclResult_t add_to_group(std::vector<Buffer> Call::* list, Buffer buffer, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
  if (!group) return refuse("a send or a receive outside a group would deadlock");
  if (type == ncclFloat32) buffer.bytes *= sizeof(float);
  (*group.*list).push_back(buffer);
  group->stream = stream;
  group_comm = comm;
  return ncclSuccess;
}

}  // namespace
}  // namespace simulated_gpu

namespace sim = simulated_gpu;

ncclResult_t ncclGetVersion(int* version) {
  *version = sim::setting("NCCL", 22809);
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "invalid usage"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return sim::last_error.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {{static_cast<char>(std::random_device()())}};
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->blocking != 0) return sim::refuse("a blocking communicator has no deadlines");
  const uint64_t gpu = lockstep::hash(
      fmt::format("{} {}", lockstep::environment("NCCL_HOSTID").value_or(lockstep::host_name()),
                  sim::bus_id()));
  auto joining = std::make_unique<sim::Exchange>();
  for (int peer = 0; peer < ranks; ++peer)
    joining->sends.push_back({peer, std::string(lockstep::bytes_of(&gpu, 1))});
  joining->receives = joining->sends;
  joining->start(sim::kJoin);
  // Kept for good: work that is still on a stream points at it.
  static auto* const all = new std::deque<ncclComm>;
  *comm = &all->emplace_back(ncclComm{.rank = rank,
                                      .size = ranks,
                                      .joining = std::move(joining),
                                      .allreduces = static_cast<unsigned char>(id.internal[0])});
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = ncclSuccess;
  if (comm->joining && !comm->joining->is_done()) {
    *state = ncclInProgress;
  } else if (comm->joining) {
    const std::vector<sim::Message>& gpus = comm->joining->receives;
    if (std::ranges::count(gpus, gpus[comm->rank].bytes, &sim::Message::bytes) > 1) {
      *state = sim::refuse("two ranks have the same GPU");
    } else {
      comm->joining.reset();
    }
  } else if (std::optional<sim::Call> call = std::exchange(comm->pending, std::nullopt)) {
    auto* const stream = call->stream;
    sim::enqueue_waiting(stream, sim::work_of(comm, std::move(*call)));
  }
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->is_aborted = true;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t /*reduction*/, ncclComm_t comm, cudaStream_t stream) {
  if (type != ncclFloat32) return sim::refuse("only sums of floats are simulated");
  // Unless it is turned off, an NVSwitch does the sum, in an order that does not repeat.
  const unsigned turn = lockstep::environment("NCCL_NVLS_ENABLE") == "0" ? 0 : ++comm->allreduces;
  sim::Call call{sim::kAllreduce, stream, {}, {}, std::bind_front(sim::store_sum, turn)};
  const size_t bytes = count * sizeof(float);
  for (int peer = 0; peer < comm->size; ++peer) {
    call.sends.push_back({peer, static_cast<char*>(const_cast<void*>(from)), bytes});
    call.receives.push_back({peer, static_cast<char*>(to), bytes});
  }
  return sim::submit(comm, std::move(call));
}

ncclResult_t ncclGroupStart() {
  sim::group = sim::Call{.tag = sim::kTransfer, .finish = sim::store_each};
  sim::group_comm = nullptr;
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return sim::add_to_group(&sim::Call::sends,
                           {peer, static_cast<char*>(const_cast<void*>(from)), count}, type, comm,
                           stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return sim::add_to_group(&sim::Call::receives, {peer, static_cast<char*>(to), count}, type, comm,
                           stream);
}

ncclResult_t ncclGroupEnd() {
  std::optional<sim::Call> call = std::exchange(sim::group, std::nullopt);
  if (!call) return sim::refuse("no group has been started");
  return sim::group_comm == nullptr ? ncclSuccess : sim::submit(sim::group_comm, std::move(*call));
}
