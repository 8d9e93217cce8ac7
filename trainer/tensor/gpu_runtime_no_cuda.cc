#include "base/error.h"
#include "trainer/tensor/gpu_runtime.h"

namespace lockstep::gpu {
namespace {

[[noreturn]] void refuse() { throw InputError("this build has no CUDA kernels"); }

}  // namespace

void* stream() { refuse(); }
size_t free_bytes() { refuse(); }
void* allocate(size_t /*bytes*/) { refuse(); }
void release(void* /*memory*/) noexcept {}
void copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/) { refuse(); }
void zero(void* /*memory*/, size_t /*bytes*/) { refuse(); }
void synchronize() { refuse(); }
BadId* bad_id() { refuse(); }
bool pin(void* /*memory*/, size_t /*bytes*/) { refuse(); }
void unpin(void* /*memory*/) noexcept {}
void push_range(const char* /*name*/) {}
void pop_range_when_idle() noexcept {}

}  // namespace lockstep::gpu
