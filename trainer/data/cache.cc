#include "trainer/data/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <thread>

#include "base/hash.h"
#include "base/local_files.h"
#include "base/log.h"
#include "base/privacy.h"
#include "run/progress.h"
#include "trainer/data/formats/byte_reader.h"

namespace lockstep::data {
namespace {

/// With it, a file of another name or entry cannot pass for this one.
uint64_t identity_of(const Cache::Recipe& recipe, const std::string& file) {
  return hash(file, hash(recipe.name));
}

std::string scratch_path(const std::string& folder, const std::string& file) {
  return join_path(folder, file + ".tmp");
}

/// Throws a RuntimeError if a file is missing or shows damage.
Cache::Entry open_entry(const std::string& folder, const Cache::Recipe& recipe) {
  // Renaming the files into the folder set its mtime, so it is no older than any of theirs.
  const FileStamp made = FileStamp::of(folder).value_or(FileStamp());
  Cache::Entry entry;
  bool was_touched = false;
  for (const std::string& name : recipe.files) {
    const CheckedFile file(join_path(folder, name), identity_of(recipe, name));
    if (file.stamp().modified > made.modified) {
      file.verify();
      was_touched = true;
    }
    entry.emplace(name, file);
  }
  if (was_touched) ::utimensat(AT_FDCWD, folder.c_str(), nullptr, 0);
  return entry;
}

/// The holder shows progress by touching the lock's file.
FileDescriptor wait_for_turn(const std::string& path, Seconds patience) {
  FileDescriptor lock(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!lock) throw RuntimeError("cannot open {}: {}", path, describe_errno(errno));
  const progress::WaitScope waiting("the data cache");
  std::optional<FileStamp> touched;
  for (Stopwatch quiet; ::flock(lock.get(), LOCK_EX | LOCK_NB) != 0;) {
    if (errno != EWOULDBLOCK) throw RuntimeError("cannot lock {}: {}", path, describe_errno(errno));
    if (const std::optional<FileStamp> now = FileStamp::of(lock.get()); now != touched) {
      touched = now;
      quiet = {};
      progress::note_work();
    } else if (quiet.elapsed() > patience) {
      throw RuntimeError("another process holds {} and has done nothing for {:g} s", path,
                         patience.count());
    }
    give_way_to_stop_signal();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return lock;
}

void remove_unfinished(FileSystem& files, const std::string& folder, const Cache::Recipe& recipe) {
  try {
    for (const std::string& name : recipe.files) files.remove_all(scratch_path(folder, name));
    files.remove(folder);
  } catch (const RuntimeError& error) {
    log::detail("{}", error.what());
  }
}

}  // namespace

void Cache::Writer::show_progress() const {
  ::futimens(lock_, nullptr);
  note_work_or_stop();
}

Cache Cache::through(FileSystem& files) const {
  Cache cache = *this;
  cache.files_ = &files;
  return cache;
}

Cache Cache::private_part() const {
  Cache part = *this;
  part.directory_ = join_path(directory_, fmt::format("private-{}", ::geteuid()));
  part.shared_directory_ = directory_;
  return part;
}

std::optional<Cache::Entry> Cache::find(const Recipe& recipe) const {
  if (!is_read_only()) withhold(join_path(directory_, recipe.name));
  if (!shared_directory_.empty()) withhold(join_path(shared_directory_, recipe.name));
  // NFS goes on hiding a name that another host has made, until its directory is opened.
  if (!FileStamp::of(directory_)) return std::nullopt;
  try {
    Entry entry = open_entry(join_path(directory_, recipe.name), recipe);
    if (recipe.accept(entry)) return entry;
    return std::nullopt;
  } catch (const RuntimeError&) {
    return std::nullopt;
  }
}

Cache::Entry Cache::get(const Recipe& recipe) const {
  if (auto entry = find(recipe)) return *std::move(entry);
  files_->make_directories(directory_);
  const std::string folder = join_path(directory_, recipe.name);
  files_->open(folder + ".lock", FileSystem::Mode::kAppend);
  const FileDescriptor lock = wait_for_turn(folder + ".lock", patience_);
  if (auto entry = find(recipe)) return *std::move(entry);
  make(recipe, lock.get());
  Entry entry = open_entry(folder, recipe);
  if (recipe.accept(entry)) return entry;
  throw RuntimeError("{} does not hold what was just written to it", folder);
}

bool Cache::is_read_only() const {
  return ::access(directory_.c_str(), W_OK) != 0 && (errno == EACCES || errno == EROFS);
}

void Cache::make(const Recipe& recipe, int lock) const {
  FileSystem& files = *files_;
  const std::string folder = join_path(directory_, recipe.name);
  files.make_directory(folder);
  try {
    Writer writer(lock);
    for (const std::string& name : recipe.files) {
      writer.files_.try_emplace(name, files, scratch_path(folder, name), identity_of(recipe, name));
    }
    recipe.make(writer);
    for (auto& [name, file] : writer.files_) file.close();
  } catch (const std::exception&) {
    remove_unfinished(files, folder, recipe);
    throw;
  }
  // The name decides the content, so old files and new ones go together.
  for (const std::string& name : recipe.files) {
    files.rename(scratch_path(folder, name), join_path(folder, name));
  }
}

}  // namespace lockstep::data
