#include "launcher/loopback.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/file_descriptor.h"
#include "base/process.h"

namespace lockstep::launcher {
namespace {

constexpr const char* kPreload = "LD_PRELOAD";
constexpr const char* kUsersPreload = "LOCKSTEP_LD_PRELOAD";
constexpr const char* kConfinedPort = "LOCKSTEP_LOOPBACK_PORT";

constexpr unsigned char kLoopbackLibrary[] = {
#include "launcher/loopback_bind.inc"
};

/// In memory, since TMPDIR may forbid code, or have a name that LD_PRELOAD cannot hold.
FileDescriptor unpack_library() {
  FileDescriptor file(::memfd_create("lockstep-loopback", MFD_CLOEXEC));
  if (!file || ::write(file.get(), kLoopbackLibrary, sizeof(kLoopbackLibrary)) !=
                   std::ssize(kLoopbackLibrary)) {
    throw RuntimeError("cannot keep the job off the network: {}", describe_errno(errno));
  }
  return file;
}

}  // namespace

void confine_to_loopback(Command& command, std::optional<int> port) {
  static const FileDescriptor library = unpack_library();
  const std::string users = environment(kPreload).value_or("");
  command.variables.push_back(fmt::format("{}={}", kConfinedPort, port.value_or(0)));
  command.variables.push_back(fmt::format("{}={}", kUsersPreload, users));
  command.variables.push_back(fmt::format("{}={} {}/fd/{}", kPreload, users,
                                          std::filesystem::canonical("/proc/self").string(),
                                          library.get()));
}

void lift_confinement() {
  const std::optional<std::string> users = environment(kUsersPreload);
  if (!users) return;
  for (const char* name : {kPreload, kUsersPreload, kConfinedPort}) ::unsetenv(name);
  if (!users->empty()) set_default_environment(kPreload, *users);
}

}  // namespace lockstep::launcher
