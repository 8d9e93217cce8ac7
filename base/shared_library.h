#pragma once

#include <string>

namespace lockstep {

/// A library opened at run time, and kept open for the life of the process. NVIDIA's libraries
/// are used this way, so that a CPU run neither needs nor pays for them.
class SharedLibrary {
 public:
  /// Throws an InputError, ending in `advice`, if the library cannot be loaded.
  SharedLibrary(std::string name, const std::string& advice);

  template <class Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol));
  }

 private:
  void* address_of(const char* symbol) const;

  std::string name_;
  void* handle_;
};

}  // namespace lockstep

/// Declares a pointer to `function`, of the same name, and finds it in `library`.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name that is being declared.
#define LOCKSTEP_IMPORT(library, function) \
  decltype(&::function) function = (library).find<decltype(::function)>(#function)
// NOLINTEND(bugprone-macro-parentheses)
