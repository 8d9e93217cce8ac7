#include "run/run_directory.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <set>
#include <thread>

#include "base/clock.h"
#include "base/error.h"
#include "base/process.h"
#include "base/text.h"
#include "run/progress.h"
#include "run/run_status.h"

namespace lockstep {

namespace {

using Kind = FileSystem::Kind;

// What is left of a killed job can hold the lock for a moment longer.
constexpr Seconds kLockPatience{2};

bool wait_for_lock(const FileDescriptor& lock) {
  for (const Stopwatch waited; ::flock(lock.get(), LOCK_EX | LOCK_NB) != 0;) {
    if (errno != EWOULDBLOCK) throw RuntimeError("cannot lock it: {}", describe_errno(errno));
    if (waited.elapsed() > kLockPatience) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

/// Empty unless `path` is a file.
std::string content_of(FileSystem& files, const std::string& path) {
  return files.kind(path) == Kind::kFile ? files.read(path) : "";
}

/// Empty unless `path` is a folder.
std::vector<std::string> names_in(FileSystem& files, const std::string& path) {
  return files.kind(path) == Kind::kDirectory ? files.list(path) : std::vector<std::string>();
}

/// Whether protobuf printed this config, and nobody wrote it: it has a name, one field to a line,
/// and no comment.
bool is_printed_config(const std::string& text) {
  const auto is_printed = [](const std::string& line) {
    const std::vector<std::string> words = split_list(line, ' ');
    if (words.size() < 2) return line == "}";
    if (!words[0].ends_with(':')) return words.size() == 2 && words[1] == "{";
    return words[1].starts_with('"') ? line.ends_with('"') : words.size() == 2;
  };
  return text.starts_with("name: ") && std::ranges::all_of(split_list(text, '\n'), is_printed);
}

bool holds_weights(FileSystem& files, const std::string& folder) {
  return files.exists(join_path(folder, "manifest.pb"));
}

void write_attempt(FileSystem& files, const std::string& path, AttemptId attempt) {
  files.replace(path, fmt::format("{} {}\n", attempt.number, attempt.token));
}

}  // namespace

std::string RunDirectory::log(int attempt, int rank) const {
  return join_path(logs(), fmt::format("attempt-{:03}-rank-{}.log", attempt, rank));
}

std::vector<std::string> RunDirectory::own_entries(FileSystem& files) const {
  std::set<std::string> fixed = {config(), status(), metrics(), history(),
                                 model(),  logs(),   cache()};
  fixed.insert({tensorboard(), checkpoints(), lock_file(), attempt_file()});
  // Of checkpoint/ and of the launcher.
  for (const char* name : {"origin.pbtxt", ".saved_step", ".launched_config"})
    fixed.insert(join_path(path_, name));

  std::vector<std::string> paths;
  for (const std::string& name : names_in(files, path_)) {
    const std::string path = join_path(path_, name);
    const bool is_profile = name.starts_with("profile-rank-") && name.ends_with(".json");
    const bool is_scratch = name.starts_with(kDraftPrefix) || name.starts_with("model.lockstep-");
    if (fixed.contains(path) || is_profile || is_scratch) paths.push_back(path);
  }
  return paths;
}

AttemptId RunDirectory::plan_attempt(FileSystem& files) const {
  int64_t highest = std::abs(latest_attempt(files).number);
  // A copy of a run may have its logs and lack the hidden files.
  for (const std::string& name : highest == 0 ? files.list(logs()) : std::vector<std::string>()) {
    const std::vector<std::string> words = split_list(name, '-');
    if (words.size() < 2 || words[0] != "attempt") continue;
    highest = std::max(highest, parse_integer(words[1]).value_or(0));
  }
  std::random_device entropy;
  return {static_cast<int>(highest) + 1, std::uniform_int_distribution<int64_t>(1)(entropy)};
}

AttemptId RunDirectory::begin_attempt(FileSystem& files, std::optional<AttemptId> planned) const {
  const AttemptId attempt = planned ? *planned : plan_attempt(files);
  write_attempt(files, attempt_file(), attempt);
  return attempt;
}

void RunDirectory::end_attempt(FileSystem& files) const {
  const AttemptId latest = latest_attempt(files);
  if (latest.number > 0) write_attempt(files, attempt_file(), {-latest.number, latest.token});
}

std::optional<int> RunDirectory::current_attempt(FileSystem& files) const {
  const int number = latest_attempt(files).number;
  return number > 0 ? std::optional(number) : std::nullopt;
}

AttemptId RunDirectory::latest_attempt(FileSystem& files) const {
  std::vector<std::string> words = split_list(content_of(files, attempt_file()), ' ');
  words.resize(2);
  return {static_cast<int>(parse_integer(words[0]).value_or(0)),
          parse_integer(words[1]).value_or(0)};
}

std::string RunDirectory::holder(FileSystem& files) const {
  return std::string(trim(content_of(files, lock_file())));
}

bool RunDirectory::is_claimed() const {
  const FileDescriptor lock(::open(lock_file().c_str(), O_RDONLY | O_CLOEXEC));
  return lock && ::flock(lock.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

bool RunDirectory::has_traces_of_run(FileSystem& files) const {
  const auto is_checkpoint = [&](const std::string& name) {
    return name.starts_with("step-") && holds_weights(files, join_path(checkpoints(), name));
  };
  return holds_weights(files, model()) ||
         std::ranges::any_of(names_in(files, checkpoints()), is_checkpoint) ||
         (files.kind(status()) == Kind::kFile &&
          !read_status(files, status()).value_or(RunStatus()).ranks.empty());
}

bool RunDirectory::looks_like_ours(FileSystem& files, const std::string& path) const {
  if (path == config()) return is_printed_config(content_of(files, path));
  if (path == status()) return content_of(files, path).find(R"("world_size")") != std::string::npos;
  if (path == history()) return content_of(files, path).starts_with("attempt {");
  if (path == attempt_file()) return latest_attempt(files).number != 0;
  if (path == lock_file()) return false;
  if (path == model()) return holds_weights(files, path);
  if (path != metrics()) return true;
  const std::string lines = content_of(files, path);
  return files.kind(path) == Kind::kFile &&
         (lines.empty() || lines.find(R"({"split":")") != std::string::npos);
}

void RunDirectory::refuse_if_foreign(FileSystem& files) const {
  const std::string claimant = holder(files);
  // The lock's file is blank while it is claimed, and may be after a loss of power.
  const bool is_blank = files.kind(lock_file()) == Kind::kFile &&
                        claimant.find_first_not_of('\0') == std::string::npos;
  if (claimant.starts_with("process ") || (is_blank && latest_attempt(files).number != 0)) return;

  const bool is_copy = has_traces_of_run(files);
  for (const std::string& path : own_entries(files)) {
    if (path == checkpoints() || path == logs() || path == cache() || path == tensorboard()) {
      // A run adds files to these, under names of its own.
      if (files.kind(path) != Kind::kFile) continue;
      throw InputError("{} is a file, where a run needs a folder; move it, or use another", path);
    }
    if (base_name(path).starts_with(kDraftPrefix) || (path == lock_file() && is_blank) ||
        (is_copy && looks_like_ours(files, path)))
      continue;
    throw InputError("{}, and a run would overwrite {}; move that away, or use another directory",
                     is_copy ? "beside a run's files it holds one that no run wrote"
                             : "it holds no run with a status, a checkpoint or a model",
                     path);
  }
}

FileDescriptor RunDirectory::claim(FileSystem& files) const {
  const std::string lock_path = lock_file();
  try {
    refuse_if_foreign(files);
    files.make_directories(path_);
    FileDescriptor lock(::open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!lock) throw RuntimeError("cannot open {}: {}", lock_path, describe_errno(errno));
    if (!wait_for_lock(lock)) {
      throw InputError("another job is using it ({})", holder(files));
    }
    files.open(lock_path, FileSystem::Mode::kTruncate)
        ->append(fmt::format("process {} on {} since {:%F %T} UTC\n", ::getpid(), host_name(),
                             fmt::gmtime(std::time(nullptr))));
    files.make_directories(logs());
    return lock;
  } catch (const Error& error) {
    throw InputError("cannot use {} as the run directory: {}", path_, error.what());
  }
}

class FencedFileSystem::File final : public WritableFile {
 public:
  File(const FencedFileSystem& fence, std::string path, std::unique_ptr<WritableFile> file)
      : fence_(fence), path_(std::move(path)), file_(std::move(file)) {}

  // In pieces, so that a long write shows progress.
  void append(std::string_view bytes) override {
    constexpr size_t kPiece = size_t{64} << 20;
    for (size_t begin = 0; begin < bytes.size(); begin += kPiece) {
      fence_.permit_change(path_);
      file_->append(bytes.substr(begin, kPiece));
    }
  }

  void sync() override {
    progress::note_work();
    file_->sync();
  }

  void close() override {
    progress::note_work();
    file_->close();
  }

 private:
  const FencedFileSystem& fence_;
  std::string path_;
  std::unique_ptr<WritableFile> file_;
};

template <class Call>
auto FencedFileSystem::explained(const Call& call) const {
  progress::note_work();
  try {
    return call();
  } catch (const RuntimeError&) {
    if (pin_.is_lost()) pin_.report_loss();
    throw;
  }
}

std::string FencedFileSystem::read(const std::string& path) {
  return explained([&] { return files_.read(path); });
}

std::vector<std::string> FencedFileSystem::list(const std::string& directory) {
  return explained([&] { return files_.list(directory); });
}

std::unique_ptr<WritableFile> FencedFileSystem::open(const std::string& path, Mode mode) {
  permit_change(path);
  return std::make_unique<File>(*this, path, explained([&] { return files_.open(path, mode); }));
}

void FencedFileSystem::make_directory(const std::string& path) {
  permit_change(path);
  explained([&] { files_.make_directory(path); });
}

void FencedFileSystem::rename(const std::string& from, const std::string& to) {
  permit_change(to);
  explained([&] { files_.rename(from, to); });
}

bool FencedFileSystem::remove(const std::string& path) {
  permit_change(path);
  return explained([&] { return files_.remove(path); });
}

void FencedFileSystem::sync_directory(const std::string& path) {
  explained([&] { files_.sync_directory(path); });
}

uint64_t FencedFileSystem::size(const std::string& path) {
  return explained([&] { return files_.size(path); });
}

std::unique_ptr<ReadableFile> FencedFileSystem::open_for_reading(const std::string& path) {
  return explained([&] { return files_.open_for_reading(path); });
}

std::string FencedFileSystem::read_from(const std::string& path, uint64_t offset) {
  return explained([&] { return files_.read_from(path, offset); });
}

void FencedFileSystem::truncate(const std::string& path, uint64_t size) {
  permit_change(path);
  explained([&] { files_.truncate(path, size); });
}

void FencedFileSystem::permit_change(const std::string& path) const {
  const AttemptId latest = explained([&] { return run_.latest_attempt(files_); });
  if (pin_.is_lost()) pin_.report_loss();
  if (latest == attempt_) return;
  // Within one run, numbers only rise. So this directory was emptied, and may hold another.
  if (std::abs(latest.number) <= attempt_.number && latest.token != attempt_.token)
    pin_.report_loss();
  throw RuntimeError("attempt {} is over, and may no longer change {}", attempt_.number, path);
}

}  // namespace lockstep
