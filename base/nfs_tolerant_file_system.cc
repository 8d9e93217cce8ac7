#include "base/nfs_tolerant_file_system.h"

#include "base/error.h"

namespace lockstep {
namespace {

/// Whether this is the name that Linux gives to a file that was removed while open.
bool is_removed_file(std::string_view name) {
  constexpr std::string_view kPrefix = ".nfs";
  constexpr size_t kDigits = 24;
  return name.size() == kPrefix.size() + kDigits && name.starts_with(kPrefix) &&
         name.find_first_not_of("0123456789abcdef", kPrefix.size()) == std::string_view::npos;
}

}  // namespace

FileSystem::Kind NfsTolerantFileSystem::kind(const std::string& path) {
  if (const Kind found = files_.kind(path); found != Kind::kMissing) return found;
  // The name that is remembered as missing may be any on the way.
  const std::string parent = parent_path(path);
  if (parent == path || kind(parent) != Kind::kDirectory) return Kind::kMissing;
  refresh_(parent);
  return files_.kind(path);
}

/// Lets the next call find `path`, if it is there.
void NfsTolerantFileSystem::look_up(const std::string& path) {
  try {
    kind(path);
  } catch (const RuntimeError&) {
    return;  // That call meets the same fault, and names it better.
  }
}

std::string NfsTolerantFileSystem::read(const std::string& path) {
  look_up(path);
  return files_.read(path);
}

std::vector<std::string> NfsTolerantFileSystem::list(const std::string& directory) {
  look_up(directory);
  std::vector<std::string> names = files_.list(directory);
  std::erase_if(names, is_removed_file);
  return names;
}

std::unique_ptr<WritableFile> NfsTolerantFileSystem::open(const std::string& path, Mode mode) {
  look_up(parent_path(path));
  return files_.open(path, mode);
}

void NfsTolerantFileSystem::make_directory(const std::string& path) {
  look_up(path);
  files_.make_directory(path);
}

void NfsTolerantFileSystem::rename(const std::string& from, const std::string& to) {
  look_up(from);
  look_up(parent_path(to));
  files_.rename(from, to);
}

bool NfsTolerantFileSystem::remove(const std::string& path) {
  look_up(path);
  if (files_.remove(path)) return true;
  // A host that died leaves its removed files for good, so they are tried as well.
  bool is_emptier = false;
  for (const std::string& name : files_.list(path)) {
    if (!is_removed_file(name)) continue;
    try {
      is_emptier |= files_.remove(join_path(path, name));
    } catch (const RuntimeError&) {
      continue;  // It is still open, or has just gone by itself.
    }
  }
  return is_emptier && files_.remove(path);
}

void NfsTolerantFileSystem::sync_directory(const std::string& path) {
  look_up(path);
  files_.sync_directory(path);
}

uint64_t NfsTolerantFileSystem::size(const std::string& path) {
  look_up(path);
  return files_.size(path);
}

std::string NfsTolerantFileSystem::read_from(const std::string& path, uint64_t offset) {
  look_up(path);
  return files_.read_from(path, offset);
}

void NfsTolerantFileSystem::truncate(const std::string& path, uint64_t size) {
  look_up(path);
  files_.truncate(path, size);
}

}  // namespace lockstep
