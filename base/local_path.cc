#include "base/local_path.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/text.h"

namespace lockstep {
namespace {

/// As in RFC 3986, with its colon.
bool is_scheme(std::string_view name) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '+' || c == '-' || c == '.';
  };
  return name.ends_with(':') && std::isalpha(static_cast<unsigned char>(name[0])) != 0 &&
         std::all_of(name.begin(), name.end() - 1, is_allowed);
}

}  // namespace

std::optional<std::string> fault_of_path(std::string_view path) {
  const std::string_view first = path.substr(0, path.find('/'));
  if (is_scheme(first)) {
    return fmt::format(
        "{} is a URL, and Lockstep uses only files and folders; {}", quote(path),
        ascii_lower(first) == "file:" ? "leave out file://" : "mount the storage, or use a copy");
  }
  std::error_code ignored;
  const bool is_for_shell = first != path && (first.starts_with('~') || first.starts_with('$')) &&
                            !std::filesystem::exists(first, ignored);
  if (first == "~" || is_for_shell) {
    return fmt::format("{} begins with {}, which no shell has expanded; write the path in full",
                       quote(path), first);
  }
  return std::nullopt;
}

std::string resolved(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path whole = fs::absolute(path, error);
  const fs::path real = fs::weakly_canonical(whole, error);
  const fs::path& best = error ? whole : real;
  return best.has_filename() ? best : best.parent_path();
}

}  // namespace lockstep
