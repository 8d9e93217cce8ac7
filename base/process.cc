#include "base/process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <filesystem>

#include "base/build_id.inc"
#include "base/error.h"

namespace lockstep {

std::string build_id() { return LOCKSTEP_BUILD_ID; }

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name = {};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string executable_path() {
  // When the dynamic loader was run by hand, as in a bundle, the kernel knows only of the loader.
  const bool loader_is_the_program = ::getauxval(AT_BASE) == 0;
  if (loader_is_the_program) return std::filesystem::absolute(program_invocation_name);
  // Once the file has been replaced, as by a rebuild, the link names none that exists.
  static const std::string path = std::filesystem::read_symlink("/proc/self/exe");
  return path;
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) return std::nullopt;
  return value;
}

void set_default_environment(const char* name, const std::string& value) {
  ::setenv(name, value.c_str(), /*replace=*/0);
}

void reserve_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // open() takes the lowest free number. The wrong direction gives EBADF, as a closed one does.
    if (::fcntl(stream, F_GETFD) < 0) {
      ::open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
    }
  }
}

SharedLibrary::SharedLibrary(std::string name, const std::string& advice, Scope scope)
    : name_(std::move(name)),
      handle_(::dlopen(name_.c_str(), RTLD_NOW | (scope == Scope::kGlobal ? RTLD_GLOBAL : 0))) {
  if (handle_ == nullptr) throw InputError("cannot load {}; {}", ::dlerror(), advice);
  if (scope == Scope::kGlobal) handle_ = RTLD_DEFAULT;
}

void* SharedLibrary::address_of(const char* symbol) const {
  void* address = ::dlsym(handle_, symbol);
  if (address == nullptr) throw InputError("{} has no function {}", name_, symbol);
  return address;
}

}  // namespace lockstep
