#pragma once

#include <optional>
#include <string>

// This process: its build, host and environment, and the libraries that it opens at run time.

namespace lockstep {

/// The version and commit of this build.
std::string build_id();

std::string host_name();

/// The absolute path of the running program.
std::string executable_path();

/// Empty if the variable is not set.
std::optional<std::string> environment(const char* name);

/// Sets a variable for libraries and child processes, unless the user has set it.
void set_default_environment(const char* name, const std::string& value);

/// Keeps files from taking the place of a closed stdin, stdout or stderr, where messages would be
/// written into them. Using such a stream still fails. Call it first in main().
void reserve_standard_streams();

/// A library opened at run time, and kept open for the life of the process. NVIDIA's libraries and
/// MPI are used this way, so that a run which needs none of them does not pay for them either.
class SharedLibrary {
 public:
  /// kGlobal is as if the program had linked it: its plug-ins see its symbols, and where the
  /// program or a preloaded library has one of them too, that one counts.
  enum class Scope { kLocal, kGlobal };

  /// Throws an InputError, ending in `advice`, if the library cannot be loaded.
  SharedLibrary(std::string name, const std::string& advice, Scope scope = Scope::kLocal);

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
