#include "launcher/doctor/probes.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/statvfs.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "base/error.h"
#include "base/file_system.h"
#include "base/process.h"
#include "launcher/process/channel.h"
#include "run/supervision.h"

namespace lockstep::launcher {
namespace {

std::string launchers_lock(const std::string& probe) { return join_path(probe, "lock"); }
std::string folder_of_host(const std::string& probe, const std::string& host) {
  return join_path(probe, "from-" + host);
}

/// Empty if another process holds the lock.
FileDescriptor try_lock(const std::string& path) {
  FileDescriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (file && ::flock(file.get(), LOCK_EX | LOCK_NB) == 0) return file;
  if (errno == EWOULDBLOCK) return FileDescriptor();
  throw RuntimeError("cannot lock a file: {}", describe_errno(errno));
}

/// The calls by which a checkpoint is committed.
void commit_folder(const std::string& path) {
  FileSystem& files = local_file_system();
  const std::string draft = path + "+draft";
  files.make_directory(draft);
  files.replace(join_path(draft, "data"), std::string(size_t{1} << 16, 'x'));
  files.rename(draft, path);
  files.sync_directory(parent_path(path));
}

/// `path` and the directories above it, nearest first.
std::vector<std::string> lineage(std::filesystem::path path) {
  std::vector<std::string> paths = {path};
  while (path.has_relative_path()) paths.push_back(path = path.parent_path());
  return paths;
}

/// Makes a segment as MPI and NCCL do.
SystemFacts::SharedMemory try_shared_memory() {
  constexpr off_t kBytes = 4096;
  SystemFacts::SharedMemory facts;
  const std::string name = "/lockstep-" + random_token();
  const FileDescriptor segment(::shm_open(name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600));
  const int cause = segment ? ::posix_fallocate(segment.get(), 0, kBytes) : errno;
  ::shm_unlink(name.c_str());
  if (cause != 0) facts.set_trouble(describe_errno(cause));
  struct statvfs space = {};
  if (::fstatvfs(segment.get(), &space) == 0) {
    // A tmpfs without a limit reports no blocks at all.
    facts.set_free_bytes(space.f_blocks == 0 ? UINT64_MAX : space.f_bavail * space.f_frsize);
  }
  return facts;
}

void print_facts(const SystemFacts& facts) {
  fmt::print("{}{}\n", kFactMark, to_line(facts));
  std::fflush(stdout);
}

}  // namespace

StorageProbe::StorageProbe(const std::string& run_dir)
    : run_dir_(std::filesystem::absolute(run_dir)), name_(".doctor-" + random_token()) {}

void StorageProbe::create() {
  FileSystem& files = local_file_system();
  for (const std::string& folder : lineage(run_dir_)) {
    const FileSystem::Kind kind = files.kind(folder);
    if (kind == FileSystem::Kind::kFile) throw RuntimeError("{} is not a directory", folder);
    if (kind == FileSystem::Kind::kMissing) {
      if (std::filesystem::is_symlink(folder))
        throw RuntimeError("{} is a link to nothing", folder);
      continue;
    }
    const std::string path = join_path(folder, name_);
    files.make_directory(path);
    lock_ = try_lock(launchers_lock(path));
    path_ = path;
    return;
  }
}

bool StorageProbe::has_heard_from(const std::string& host) const {
  return local_file_system().exists(join_path(folder_of_host(path_, host), "data"));
}

void StorageProbe::remove() {
  lock_ = FileDescriptor();  // NFS keeps a file that is open under another name.
  std::error_code ignored;
  for (const std::string& folder : lineage(run_dir_)) {
    std::filesystem::remove_all(join_path(folder, name_), ignored);
  }
}

SystemFacts::Storage try_storage(const std::string& path, const std::string& host) {
  SystemFacts::Storage facts;
  try {
    if (!local_file_system().exists(launchers_lock(path))) return facts;
    commit_folder(folder_of_host(path, host));
  } catch (const RuntimeError& error) {
    facts.set_write_trouble(error.what());
  }
  facts.set_is_shared(true);
  std::error_code ignored;
  facts.set_free_bytes(std::filesystem::space(path, ignored).available);
  if (!facts.write_trouble().empty()) return facts;
  try {
    facts.set_ignores_locks(static_cast<bool>(try_lock(launchers_lock(path))));
  } catch (const RuntimeError& error) {
    facts.set_lock_trouble(error.what());
  }
  return facts;
}

void examine_this_host(const std::string& host, const std::string& probe) {
  SystemFacts facts;
  facts.set_build(build_id());
  *facts.mutable_shared_memory() = try_shared_memory();
  print_facts(facts);
  if (probe.empty()) return;
  // By itself and last, since a dead file server never answers.
  facts.Clear();
  *facts.mutable_storage() = try_storage(probe, host);
  print_facts(facts);
}

}  // namespace lockstep::launcher
