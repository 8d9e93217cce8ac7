#include <memory>

#include "base/cuda_check.h"
#include "trainer/compile/executable.h"

namespace lockstep::compile {

std::function<void()> capture_cuda_graph(Stream& stream, const std::function<void()>& enqueue) {
  auto* const native = static_cast<cudaStream_t>(stream.native());
  // NCCL's threads go on making calls of their own meanwhile.
  check_cuda(cudaStreamBeginCapture(native, cudaStreamCaptureModeRelaxed), "begin a capture");
  std::exception_ptr failure;
  try {
    enqueue();
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t graph = nullptr;
  const cudaError_t status = cudaStreamEndCapture(native, &graph);
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owner(graph, cudaGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  check_cuda(status, "capture a graph");

  cudaGraphExec_t instance = nullptr;
  check_cuda(cudaGraphInstantiate(&instance, graph, 0), "instantiate a graph");
  return [native, shared = std::shared_ptr<CUgraphExec_st>(instance, cudaGraphExecDestroy)] {
    check_cuda(cudaGraphLaunch(shared.get(), native), "launch a graph");
  };
}

}  // namespace lockstep::compile
