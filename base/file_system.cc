#include "base/file_system.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/local_path.h"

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

}  // namespace lockstep
