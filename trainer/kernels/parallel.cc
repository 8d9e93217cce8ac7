#include "trainer/kernels/parallel.h"

#include <array>
#include <atomic>
#include <chrono>
#include <ctime>
#include <deque>
#include <mutex>
#include <thread>

namespace lockstep::cpu {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

std::atomic<int> configured_threads = 1;
std::atomic<InstructionSet> widest_allowed = InstructionSet::kAvx512;
thread_local bool is_in_loop = false;

InstructionSet detect_instruction_set() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    return InstructionSet::kBaseline;
  }
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  return has_avx512 ? InstructionSet::kAvx512 : InstructionSet::kAvx2;
#else
  return InstructionSet::kBaseline;
#endif
}

/// Loops follow each other more closely than a sleeping thread wakes, so a wait spins first.
/// Returns false if `done` did not come to hold meanwhile.
template <class Condition>
bool spin_until(const Condition& done) {
  const Clock::time_point end = Clock::now() + 1ms;
  for (int turn = 1; !done(); ++turn) {
    if (turn % 64 == 0 && Clock::now() > end) return false;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  return true;
}

/// A worker that shares its core is stopped for milliseconds in the middle of a range, and holds up
/// the whole loop. So one that gets too little of its core stays out for a while, and for longer
/// each time.
class CoreWatch {
 public:
  /// Calls `sleep`, whose time does not count.
  template <class Sleep>
  void pause_for(const Sleep& sleep) {
    const Clock::time_point before = Clock::now();
    sleep();
    since_ += Clock::now() - before;
  }

  void stay_out_if_crowded() {
    const Clock::duration awake = Clock::now() - since_;
    if (awake < kWindow) return;
    const bool is_crowded = 4 * (time_on_core() - on_core_) < 3 * awake;
    if (is_crowded) std::this_thread::sleep_for(absence_);
    absence_ = std::clamp(is_crowded ? 2 * absence_ : absence_ / 2, kShortestAbsence, 1000ms);
    since_ = Clock::now();
    on_core_ = time_on_core();
  }

 private:
  /// Several of the scheduler's time slices.
  static constexpr std::chrono::milliseconds kWindow = 20ms;
  static constexpr std::chrono::milliseconds kShortestAbsence = 2ms;

  static std::chrono::nanoseconds time_on_core() {
    timespec time = {};
    ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }

  Clock::time_point since_ = Clock::now();
  std::chrono::nanoseconds on_core_ = time_on_core();
  std::chrono::milliseconds absence_ = kShortestAbsence;
};

struct Loop {
  detail::RangeFunction function = nullptr;
  const void* body = nullptr;
  int64_t count = 0;
  /// One for each thread that may take part. A share is cut into so many ranges.
  int64_t shares = 0;
  int64_t ranges_each = 0;
};

/// Threads that help a caller with its loop. Unlike an OpenMP team, a loop waits only for the
/// workers that have joined it, and the caller does the ranges of those that have not.
class ThreadPool {
 public:
  /// Never destroyed, so the process does not wait for its workers to end.
  static ThreadPool& instance() {
    static auto* const pool = new ThreadPool();
    return *pool;
  }

  /// Returns false, and does nothing, while another thread's loop runs.
  bool try_run(const Loop& loop) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return false;
    for (int64_t share = std::ssize(shares_); share < loop.shares; ++share) {
      Share& added = shares_.emplace_back();
      if (share > 0) std::thread([this, share, &added] { serve(share, added); }).detach();
    }
    loop_ = loop;
    for (int64_t share = 0; share < loop.shares; ++share) shares_[share].ranges_taken = 0;
    members_ = kOpen;
    for (int64_t share = 1; share < loop.shares; ++share) {
      ++shares_[share].invitations;
      if (shares_[share].is_asleep) shares_[share].invitations.notify_one();
    }

    is_in_loop = true;
    work(0);
    is_in_loop = false;
    members_ -= kOpen;
    if (spin_until([&] { return members_ == 0; })) return true;
    for (uint32_t left = 0; (left = members_) != 0;) members_.wait(left);
    return true;
  }

 private:
  struct alignas(128) Share {
    std::atomic<int64_t> ranges_taken = 0;
    /// Of its worker.
    std::atomic<uint32_t> invitations = 0;
    std::atomic<bool> is_asleep = false;
  };
  static constexpr uint32_t kOpen = 1U << 30;

  /// A thread begins with its own share, where its cache is warm, and then helps with the others.
  void work(int64_t own) {
    const Loop loop = loop_;
    const int64_t ranges = loop.shares * loop.ranges_each;
    for (int64_t turn = 0; turn < loop.shares && own < loop.shares; ++turn) {
      const int64_t share = (own + turn) % loop.shares;
      std::atomic<int64_t>& taken = shares_[share].ranges_taken;
      while (taken < loop.ranges_each) {
        const int64_t next = taken++;
        if (next >= loop.ranges_each) break;
        const int64_t range = share * loop.ranges_each + next;
        loop.function(loop.body, loop.count * range / ranges, loop.count * (range + 1) / ranges);
      }
    }
  }

  bool try_join() {
    for (uint32_t seen = members_; seen >= kOpen;) {
      if (members_.compare_exchange_weak(seen, seen + 1)) return true;
    }
    return false;
  }

  [[noreturn]] void serve(int64_t share, Share& mine) {
    is_in_loop = true;
    CoreWatch core;
    for (uint32_t answered = 0;;) {
      if (!spin_until([&] { return mine.invitations != answered; })) {
        mine.is_asleep = true;
        core.pause_for([&] { mine.invitations.wait(answered); });
        mine.is_asleep = false;
      }
      answered = mine.invitations;
      if (try_join()) {
        work(share);
        if (--members_ == 0) members_.notify_one();
      }
      core.stay_out_if_crowded();
    }
  }

  /// The workers in the loop, plus kOpen while more may join.
  alignas(128) std::atomic<uint32_t> members_ = 0;
  std::mutex mutex_;
  /// These two change only while `members_` is 0.
  Loop loop_;
  std::deque<Share> shares_;
};

}  // namespace

void set_thread_count(int threads) { configured_threads = std::max(threads, 1); }

int thread_count() { return configured_threads; }

InstructionSet instruction_set() {
  static const InstructionSet detected = detect_instruction_set();
  return std::min(detected, widest_allowed.load(std::memory_order_relaxed));
}

void limit_instruction_set(InstructionSet widest) { widest_allowed = widest; }

std::string_view to_string(InstructionSet set) {
  constexpr std::array kNames = {"baseline", "AVX2", "AVX-512"};
  return kNames.at(static_cast<size_t>(set));
}

void detail::run_ranges(int64_t count, int64_t grain, RangeFunction function, const void* body) {
  constexpr int64_t kMostRangesEach = 32;
  const int64_t shares = std::min<int64_t>(thread_count(), count / grain);
  if (shares > 1 && !is_in_loop) {
    const int64_t ranges_each = std::min(count / grain / shares, kMostRangesEach);
    if (ThreadPool::instance().try_run({function, body, count, shares, ranges_each})) return;
  }
  if (count > 0) function(body, 0, count);
}

}  // namespace lockstep::cpu
