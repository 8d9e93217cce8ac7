#pragma once

#include <span>

namespace lockstep {

/// Fills `bytes` from a mapped file. Returns false, where a plain copy would end the process with
/// SIGBUS, if the pages are gone because the file was cut short or its storage has failed.
///
/// It is for our own programs alone: it catches SIGBUS from then on, and a shared library that
/// holds it may fail to load, for lack of static thread-local storage.
[[nodiscard]] bool guarded_copy(const char* mapped, std::span<char> bytes) noexcept;

}  // namespace lockstep
