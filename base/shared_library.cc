#include "base/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace lockstep {

SharedLibrary::SharedLibrary(std::string name, const std::string& advice)
    : name_(std::move(name)), handle_(::dlopen(name_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw InputError("cannot load {}; {}", ::dlerror(), advice);
}

void* SharedLibrary::address_of(const char* symbol) const {
  void* address = ::dlsym(handle_, symbol);
  if (address == nullptr) throw InputError("{} has no function {}", name_, symbol);
  return address;
}

}  // namespace lockstep
