// Streams, events and graphs. There is no thread behind them: work runs inside the host's waits.

#include <chrono>
#include <deque>
#include <ranges>
#include <thread>
#include <vector>

#include <fmt/core.h>
#include <cstring>
#include "tests/simulated_gpu/machine.h"

struct CUgraph_st {
  std::vector<simulated_gpu::Work> work;
  bool is_spoiled = false;
};

struct CUgraphExec_st {
  std::vector<simulated_gpu::Work> work;
};

/// A place in a stream's queue. One that was never recorded has been passed.
struct CUevent_st {
  CUstream_st* stream = nullptr;
  size_t position = 0;
};

struct CUstream_st {
  struct Item {
    /// It runs once this place has been passed.
    CUevent_st awaited;
    simulated_gpu::Work work;
    /// Let go of once it has run.
    std::vector<std::shared_ptr<void>> kept;
  };
  std::deque<Item> queue;
  /// How much has left the queue.
  size_t done = 0;
  std::unique_ptr<CUgraph_st> capture;
};

namespace simulated_gpu {
namespace {

/// The first is the default stream. None is ever destroyed, since events point at them.
std::deque<CUstream_st>& streams() {
  static auto* const all = new std::deque<CUstream_st>(1);
  return *all;
}

struct {
  /// The host's calls that put work on a stream, be it a whole graph.
  int64_t launches = 0;
  int64_t kernels = 0;
  int64_t copies = 0;
  int64_t waits = 0;
} counts;

void count_wait() {
  static const bool is_wanted = setting("COUNTS", 0) != 0;
  ++counts.waits;
  if (!is_wanted) return;
  fmt::print(stderr, "simulated GPU so far: {} launches, {} kernels, {} copies, {} waits\n",
             counts.launches, counts.kernels, counts.copies, counts.waits);
}

CUstream_st& resolve(cudaStream_t stream) { return stream != nullptr ? *stream : streams()[0]; }

CUevent_st end_of(CUstream_st& stream) { return {&stream, stream.done + stream.queue.size()}; }

/// Runs the work before `place` as far as it can go, and returns whether that was all of it.
bool advance_to(CUevent_st place) {
  CUstream_st* const stream = place.stream;
  if (stream == nullptr) return true;
  // What a stream waits for usually runs at that wait. Reversed, it runs before the stream's
  // earlier work too, which shows if it overwrites what that work reads.
  for (size_t at = place.position; is_reversed() && at > stream->done; --at)
    advance_to(stream->queue[at - 1 - stream->done].awaited);
  while (stream->done < place.position) {
    const CUstream_st::Item& next = stream->queue.front();
    if (!advance_to(next.awaited) || (next.work && !next.work())) return false;
    stream->queue.pop_front();
    ++stream->done;
  }
  return true;
}

bool poll(CUevent_st place) {
  const auto lock = enter();
  open_memory();
  const bool is_reached = advance_to(place);
  close_memory();
  return is_reached;
}

/// For good, if a collective's peer never comes.
cudaError_t wait_for(CUevent_st place) {
  while (!poll(place)) std::this_thread::sleep_for(std::chrono::microseconds(50));
  count_wait();
  return cudaSuccess;
}

/// Returns whether the stream is capturing. If so, the caller's call has spoiled the capture.
bool spoils_capture(cudaStream_t stream) {
  if (is_capturing(stream)) resolve(stream).capture->is_spoiled = true;
  return is_capturing(stream);
}

}  // namespace

void enqueue_waiting(cudaStream_t stream, Work work) {
  const auto lock = enter();
  CUstream_st& target = resolve(stream);
  if (target.capture) {
    target.capture->work.push_back(std::move(work));
  } else {
    ++counts.launches;
    target.queue.push_back({.work = std::move(work)});
  }
}

void enqueue(cudaStream_t stream, std::function<void()> work, Tally tally) {
  enqueue_waiting(stream, [work = std::move(work), tally] {
    ++(tally == Tally::kKernel ? counts.kernels : counts.copies);
    work();
    return true;
  });
}

bool is_capturing(cudaStream_t stream) {
  const auto lock = enter();
  return resolve(stream).capture != nullptr;
}

void keep_until_idle(const std::shared_ptr<void>& resource) {
  for (CUstream_st& stream : streams()) {
    if (!stream.queue.empty()) stream.queue.back().kept.push_back(resource);
  }
}

cudaError_t run_with_scratch(void* scratch, size_t& scratch_bytes, size_t needed,
                             cudaStream_t stream, std::function<void()> work) {
  const auto lock = enter();
  if (scratch == nullptr) {
    scratch_bytes = needed;
    return cudaSuccess;
  }
  if (scratch_bytes < needed || !is_on_device(scratch, needed)) return cudaErrorInvalidValue;
  enqueue(stream, [=, work = std::move(work)] {
    work();
    std::memset(scratch, 0xFF, needed);
  });
  return cudaSuccess;
}

}  // namespace simulated_gpu

namespace sim = simulated_gpu;

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  const auto lock = sim::enter();
  // A stream without the flag would wait for the default stream, which is not simulated.
  if (flags != cudaStreamNonBlocking) return cudaErrorInvalidValue;
  *stream = &sim::streams().emplace_back();
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const auto lock = sim::enter();
  if (sim::spoils_capture(stream)) return cudaErrorStreamCaptureUnsupported;
  if (!sim::poll(sim::end_of(sim::resolve(stream)))) return cudaErrorNotReady;
  sim::count_wait();
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  CUevent_st end;
  const cudaError_t status = cudaEventRecord(&end, stream);
  return status == cudaSuccess ? sim::wait_for(end) : status;
}

cudaError_t cudaDeviceSynchronize() {
  const auto lock = sim::enter();
  // Newest first: in the order of their creation, producers would tend to run before consumers.
  for (CUstream_st& stream : std::views::reverse(sim::streams())) {
    if (const cudaError_t status = cudaStreamSynchronize(&stream); status != cudaSuccess)
      return status;
  }
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

// CUDA allows events within a capture, to fork it. Lockstep's graphs have one branch.
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto lock = sim::enter();
  if (sim::spoils_capture(stream)) return cudaErrorStreamCaptureUnsupported;
  *event = sim::end_of(sim::resolve(stream));
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event) {
  const auto lock = sim::enter();
  if (sim::spoils_capture(stream)) return cudaErrorStreamCaptureUnsupported;
  sim::resolve(stream).queue.push_back({.awaited = *event});
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return sim::wait_for(*event); }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const auto lock = sim::enter();
  if (stream == nullptr || sim::spoils_capture(stream)) return cudaErrorStreamCaptureUnsupported;
  stream->capture = std::make_unique<CUgraph_st>();
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status = sim::is_capturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto lock = sim::enter();
  std::unique_ptr<CUgraph_st> captured = std::move(sim::resolve(stream).capture);
  *graph = nullptr;
  if (!captured) return cudaErrorInvalidValue;
  if (captured->is_spoiled) return cudaErrorStreamCaptureInvalidated;
  *graph = captured.release();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph, unsigned /*flags*/) {
  *instance = new CUgraphExec_st{graph->work};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  const auto lock = sim::enter();
  if (sim::spoils_capture(stream)) return cudaErrorStreamCaptureUnsupported;
  ++sim::counts.launches;
  for (const sim::Work& work : instance->work) sim::resolve(stream).queue.push_back({.work = work});
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  delete instance;
  return cudaSuccess;
}
