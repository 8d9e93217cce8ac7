#include "base/run_directory.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <thread>

#include "base/clock.h"
#include "base/error.h"
#include "base/process.h"
#include "base/run_status.h"
#include "base/text.h"

namespace lockstep {
namespace {

// The ranks of a killed job can outlive their mpirun by a moment.
constexpr Seconds kLockPatience{2};

bool wait_for_lock(const FileDescriptor& lock) {
  for (const Stopwatch waited; ::flock(lock.get(), LOCK_EX | LOCK_NB) != 0;) {
    if (errno != EWOULDBLOCK) throw RuntimeError("cannot lock it: {}", describe_errno(errno));
    if (waited.elapsed() > kLockPatience) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

}  // namespace

std::string RunDirectory::log(int attempt, int rank) const {
  return join_path(logs(), fmt::format("attempt-{:03}-rank-{}.log", attempt, rank));
}

int RunDirectory::next_attempt(FileSystem& files) const {
  int64_t highest = 0;
  for (const std::string& name : files.list(logs())) {
    const std::vector<std::string> words = split_list(name, '-');
    if (words.size() < 2 || words[0] != "attempt") continue;
    highest = std::max(highest, parse_integer(words[1]).value_or(0));
  }
  return static_cast<int>(highest) + 1;
}

FileDescriptor RunDirectory::claim(FileSystem& files) const {
  const std::string lock_path = join_path(path_, ".lock");
  try {
    if (!files.exists(lock_path) &&
        read_status(files, status()).value_or(RunStatus()).ranks.empty()) {
      for (const std::string& ours : {config(), status(), metrics(), model()}) {
        if (!files.exists(ours)) continue;
        throw InputError("it holds no run, and a run would overwrite {}", ours);
      }
    }
    files.make_directories(path_);
    FileDescriptor lock(::open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!lock) throw RuntimeError("cannot open {}: {}", lock_path, describe_errno(errno));
    if (!wait_for_lock(lock)) {
      throw InputError("another job is using it ({})", trim(files.read(lock_path)));
    }
    files.open(lock_path, FileSystem::Mode::kTruncate)
        ->append(fmt::format("process {} on {}\n", ::getpid(), host_name()));
    files.make_directories(logs());
    return lock;
  } catch (const Error& error) {
    throw InputError("cannot use {} as the run directory: {}", path_, error.what());
  }
}

}  // namespace lockstep
