#include "trainer/kernels/parallel.h"

#include <omp.h>

#include <array>
#include <atomic>
#include <span>
#include <thread>
#include <vector>

namespace lockstep::cpu {
namespace {

std::atomic<int> configured_threads = 1;
std::atomic<InstructionSet> widest_allowed = InstructionSet::kAvx512;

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

/// Calls `work(0)` to `work(shares - 1)`, each on a thread of its own.
template <class Work>
void run_on_team([[maybe_unused]] int threads, int64_t shares, const Work& work) {
#ifdef __SANITIZE_THREAD__
  // TSan cannot see how libgomp starts and joins its threads, and takes all they share for races.
  std::vector<std::jthread> team;
  for (int64_t share = 0; share < shares; ++share) team.emplace_back(work, share);
#else
  // The team keeps one size, since libgomp ends and starts threads when it changes.
#pragma omp parallel for num_threads(threads) schedule(static, 1)
  for (int64_t share = 0; share < shares; ++share) work(share);
#endif
}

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
  const int threads = thread_count();
  const int64_t shares = std::min<int64_t>(threads, count / grain);
  if (shares <= 1 || omp_get_level() > 0) {
    if (count > 0) function(body, 0, count);
    return;
  }
  // A thread works through its own share, where its cache is warm, and then helps the next one:
  // cores that other machines or processes also use do not run at one speed.
  constexpr int64_t kMostPieces = 16;
  const int64_t pieces = std::clamp<int64_t>(count / grain / shares, 1, kMostPieces);
  struct alignas(128) Progress {
    std::atomic<int64_t> pieces_taken = 0;
  };
  thread_local std::vector<Progress> kept;
  if (std::ssize(kept) < shares) kept = std::vector<Progress>(shares);
  const std::span<Progress> progress(kept.data(), shares);
  for (Progress& share : progress) share.pieces_taken.store(0, std::memory_order_relaxed);
  const auto work_on = [&](int64_t share) {
    for (int64_t piece = 0; (piece = progress[share].pieces_taken++) < pieces;) {
      const int64_t range = share * pieces + piece;
      function(body, count * range / (shares * pieces), count * (range + 1) / (shares * pieces));
    }
  };
  run_on_team(threads, shares, [&](int64_t share) {
    work_on(share);
    if (pieces > 1) work_on((share + 1) % shares);
  });
}

}  // namespace lockstep::cpu
