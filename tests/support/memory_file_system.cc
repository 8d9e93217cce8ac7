#include "tests/support/memory_file_system.h"

#include "base/error.h"
#include "base/text.h"

namespace lockstep {

class MemoryFileSystem::File final : public WritableFile {
 public:
  File(MemoryFileSystem& owner, std::string path, std::shared_ptr<Inode> inode)
      : owner_(owner), path_(std::move(path)), inode_(std::move(inode)) {}

  void append(std::string_view bytes) override {
    const auto lock = owner_.begin_change("write", path_);
    inode_->content += bytes;
  }
  void sync() override {
    const auto lock = owner_.begin_change("sync", path_);
    inode_->synced_content = inode_->content;
  }
  void close() override { owner_.begin_change("close", path_); }

 private:
  MemoryFileSystem& owner_;
  std::string path_;
  std::shared_ptr<Inode> inode_;
};

std::shared_ptr<MemoryFileSystem::Inode> MemoryFileSystem::survivor(const Inode& inode,
                                                                    Crash crash) {
  auto copy = std::make_shared<Inode>();
  copy->is_directory = inode.is_directory;
  copy->content = crash == Crash::kProcessKilled ? inode.content : inode.synced_content;
  for (const auto& [name, entry] :
       crash == Crash::kPowerLost ? inode.synced_entries : inode.entries) {
    copy->entries[name] = survivor(*entry, crash);
  }
  copy->synced_content = copy->content;
  copy->synced_entries = copy->entries;
  return copy;
}

std::unique_ptr<MemoryFileSystem> MemoryFileSystem::after(Crash crash) const {
  const std::scoped_lock lock(mutex_);
  auto rebooted = std::make_unique<MemoryFileSystem>();
  rebooted->root_ = survivor(*root_, crash);
  return rebooted;
}

std::shared_ptr<MemoryFileSystem::Inode> MemoryFileSystem::find(const std::string& path) const {
  std::shared_ptr<Inode> inode = root_;
  for (const std::string& name : split_list(path, '/')) {
    if (!inode->entries.contains(name)) return nullptr;
    inode = inode->entries.at(name);
  }
  return inode;
}

MemoryFileSystem::Inode& MemoryFileSystem::existing(const std::string& path) const {
  if (const auto inode = find(path)) return *inode;
  throw RuntimeError("{} does not exist", path);
}

std::unique_lock<std::recursive_mutex> MemoryFileSystem::begin_change(std::string_view call,
                                                                      const std::string& path) {
  std::unique_lock lock(mutex_);
  if (before_change) before_change(call, path);
  return lock;
}

FileSystem::Kind MemoryFileSystem::kind(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  const auto inode = find(path);
  if (!inode) return Kind::kMissing;
  return inode->is_directory ? Kind::kDirectory : Kind::kFile;
}

std::string MemoryFileSystem::read(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  return existing(path).content;
}

std::vector<std::string> MemoryFileSystem::list(const std::string& directory) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> names;
  for (const auto& [name, inode] : existing(directory).entries) names.push_back(name);
  return names;
}

std::unique_ptr<WritableFile> MemoryFileSystem::open(const std::string& path, Mode mode) {
  const auto lock = begin_change("open", path);
  std::shared_ptr<Inode>& inode = existing(parent_path(path)).entries[base_name(path)];
  if (!inode) inode = std::make_shared<Inode>(Inode{.is_directory = false});
  if (mode == Mode::kTruncate) inode->content.clear();
  return std::make_unique<File>(*this, path, inode);
}

void MemoryFileSystem::make_directory(const std::string& path) {
  const auto lock = begin_change("mkdir", path);
  existing(parent_path(path)).entries.emplace(base_name(path), std::make_shared<Inode>());
}

void MemoryFileSystem::rename(const std::string& from, const std::string& to) {
  const auto lock = begin_change("rename", from);
  if (exists(to) && !existing(to).entries.empty()) throw RuntimeError("{} is not empty", to);
  existing(parent_path(to)).entries[base_name(to)] = find(from);
  existing(parent_path(from)).entries.erase(base_name(from));
}

bool MemoryFileSystem::remove(const std::string& path) {
  const auto lock = begin_change("remove", path);
  return existing(path).entries.empty() &&
         existing(parent_path(path)).entries.erase(base_name(path)) > 0;
}

void MemoryFileSystem::sync_directory(const std::string& path) {
  const auto lock = begin_change("sync", path);
  existing(path).synced_entries = existing(path).entries;
}

}  // namespace lockstep
