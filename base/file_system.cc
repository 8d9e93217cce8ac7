#include "base/file_system.h"

namespace lockstep {
namespace {

std::string_view without_trailing_slashes(std::string_view path) {
  while (path.size() > 1 && path.back() == '/') path.remove_suffix(1);
  return path;
}

}  // namespace

void FileSystem::make_directories(const std::string& path) {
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
  const std::string partial = path + ".partial";
  write_synced(partial, bytes);
  rename(partial, path);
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
