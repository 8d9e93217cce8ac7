#include "base/file_system.h"
#include <fmt/core.h>
#include <algorithm>
#include <cctype>
#include <filesystem>
#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"

namespace lockstep {
namespace {

std::string_view without_trailing_slashes(std::string_view path) {
  while (path.size() > 1 && path.back() == '/') path.remove_suffix(1);
  return path;
}

}  // namespace

uint64_t FileSystem::size(const std::string& path) { return read(path).size(); }

std::string FileSystem::read_from(const std::string& path, uint64_t offset) {
  return read(path).erase(0, offset);
}

void FileSystem::truncate(const std::string& path, uint64_t size) {
  replace(path, read(path).substr(0, size));
}

void FileSystem::make_directories(const std::string& path) {
  if (const auto fault = fault_of_path(path)) throw InputError("{}", *fault);
  if (kind(path) == Kind::kDirectory) return;
  const std::string parent = parent_path(path);
  if (parent != path) make_directories(parent);
  make_directory(path);
  sync_directory(parent);
}

void FileSystem::remove_all(const std::string& path) {
  if (!exists(path) || remove(path)) return;
  for (const std::string& name : list(path)) remove_all(join_path(path, name));
  remove(path);
}

void FileSystem::write_synced(const std::string& path, std::string_view bytes) {
  const auto file = open(path, Mode::kTruncate);
  file->append(bytes);
  file->sync();
  file->close();
}

void FileSystem::replace(const std::string& path, std::string_view bytes) {
  // No user's file has such a name, and no reader of the folder takes it for the real file. It is
  // the same each time, so what a kill leaves is used up.
  const std::string draft =
      join_path(parent_path(path), fmt::format("{}{:016x}", kDraftPrefix, hash(base_name(path))));
  try {
    write_synced(draft, bytes);
  } catch (const RuntimeError& error) {
    throw RuntimeError("cannot replace {}: {}", path, error.what());
  }
  rename(draft, path);
  sync_directory(parent_path(path));
}

std::string join_path(std::string_view directory, std::string_view name) {
  std::string path(directory);
  if (!path.ends_with('/')) path += '/';
  return path.append(name);
}

std::string parent_path(std::string_view path) {
  path = without_trailing_slashes(path);
  const size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(without_trailing_slashes(path.substr(0, slash + 1)));
}

std::string base_name(std::string_view path) {
  path = without_trailing_slashes(path);
  return std::string(path.substr(path.rfind('/') + 1));
}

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
