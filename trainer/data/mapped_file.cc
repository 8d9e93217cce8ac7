#include "trainer/data/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <mutex>

#include "base/error.h"
#include "base/file_descriptor.h"

namespace lockstep::data {
namespace {

/// Set while this thread copies. Its model keeps a first access from allocating.
[[gnu::tls_model("initial-exec")]] thread_local sigjmp_buf* way_out = nullptr;
struct sigaction earlier_action;

void on_bus_error(int signal, siginfo_t* info, void* /*context*/) {
  const bool is_fault = info->si_code > 0;
  if (is_fault && way_out != nullptr) siglongjmp(*way_out, 1);
  // It is not ours. A fault happens again on return, and meets the earlier action.
  ::sigaction(signal, &earlier_action, nullptr);
  if (!is_fault) ::raise(signal);
}

void catch_bus_errors() {
  struct sigaction action = {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_NODEFER;  // So a jump has no signal mask to restore.
  ::sigaction(SIGBUS, &action, &earlier_action);
}

}  // namespace

MappedFile::MappedFile(const std::string& path) {
  static std::once_flag once;
  std::call_once(once, catch_bus_errors);
  const auto read_error = [&] {
    return RuntimeError("cannot read {}: {}", path, describe_errno(errno));
  };
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const std::optional<FileStamp> stamp = file ? FileStamp::of(file.get()) : std::nullopt;
  if (!stamp) throw read_error();
  stamp_ = *stamp;
  if (size() == 0) return;
  void* start = ::mmap(nullptr, size(), PROT_READ, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) throw read_error();
  start_.reset(static_cast<char*>(start), [size = size()](char* first) { ::munmap(first, size); });
}

bool MappedFile::copy(size_t offset, std::span<char> bytes) const noexcept {
  sigjmp_buf landing;
  if (sigsetjmp(landing, 0) != 0) {
    way_out = nullptr;
    return false;
  }
  way_out = &landing;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::memcpy(bytes.data(), start_.get() + offset, bytes.size());
  std::atomic_signal_fence(std::memory_order_seq_cst);
  way_out = nullptr;
  return true;
}

}  // namespace lockstep::data
