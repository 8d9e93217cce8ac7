#pragma once

#include <array>
#include <filesystem>

#include "base/local_files.h"
#include "checkpoint/start.h"
#include "checkpoint/store.h"
#include "tests/support/checks.h"
#include "tests/support/memory_file_system.h"

namespace lockstep::checkpoint {

/// Does to a run directory what a job would, with one weight and no training.
class StoredRun {
 public:
  StoredRun(FileSystem& files, const std::string& path) : files_(files), run_(path) {}

  const RunDirectory& directory() const { return run_; }
  std::string path(std::string_view name) const { return join_path(run_.path(), name); }
  std::string checkpoint(int64_t step) const {
    return join_path(run_.checkpoints(), name_of_step(step));
  }
  std::vector<std::string> names() const { return files_.list(run_.checkpoints()); }
  std::vector<int64_t> steps() const {
    std::vector<int64_t> found;
    for (const auto& [step, path] : Store(files_, run_).by_step()) found.push_back(step);
    return found;
  }

  Start plan(const std::string& from = "") const { return plan_start(files_, {run_, from, job}); }
  std::string refusal(const std::string& from = "") const {
    return error_of([&] { plan(from); });
  }

  /// Returns the step at which it starts.
  int64_t start(const std::string& from = "") const {
    const Start start = plan(from);
    if (!start.path.empty()) Reader(files_, start.path).verify();
    files_.make_directories(run_.path());
    start_up(files_, run_, start,
             [&](const std::string& folder) { files_.make_directories(folder); });
    return start.manifest.progress().step();
  }

  void save(int64_t step, Retention retention = {}) {
    Store(files_, run_).save(solo_group(), manifest(step), buffers(), retention);
  }

  void publish(int64_t step, int64_t diverged_at_step = 0) {
    Manifest model = manifest(step);
    model.set_diverged_at_step(diverged_at_step);
    write_model(files_, run_.model(), model, buffers());
  }

  config::Job job;

 private:
  Manifest manifest(int64_t step) const {
    Manifest manifest;
    manifest.mutable_progress()->set_step(step);
    *manifest.mutable_config() = job;
    return manifest;
  }
  std::vector<Buffer> buffers() { return {{"w", "w", DType::kF32, {1}, weight_}}; }

  FileSystem& files_;
  RunDirectory run_;
  std::array<char, 4> weight_ = {};
};

/// What a machine would find after each kind of crash, at each instant of `action`.
inline std::vector<std::unique_ptr<MemoryFileSystem>> wrecks_of(
    MemoryFileSystem& files, const std::function<void()>& action) {
  using enum MemoryFileSystem::Crash;
  std::vector<std::unique_ptr<MemoryFileSystem>> wrecks;
  files.before_change = [&](auto /*call*/, const auto& /*path*/) {
    for (const auto crash : {kProcessKilled, kPowerLost, kNamesOutranData}) {
      wrecks.push_back(files.after(crash));
    }
  };
  action();
  files.before_change = nullptr;
  return wrecks;
}

/// For tests that need links, which MemoryFileSystem lacks.
class OnDiskTest : public testing::Test {
 protected:
  std::string at(std::string_view name) const { return scratch_ / name; }
  StoredRun run_at(std::string_view name) const { return {disk_, at(name)}; }
  void link(const std::string& target, const std::string& path) const {
    disk_.make_directories(parent_path(path));
    std::filesystem::create_directory_symlink(target, path);
  }
  void put_notes_in(const std::string& directory) const {
    disk_.make_directories(directory);
    write_file(directory + "/notes", "mine");
  }

  FileSystem& disk_ = local_file_system();

 private:
  TemporaryDirectory scratch_;
};

}  // namespace lockstep::checkpoint
