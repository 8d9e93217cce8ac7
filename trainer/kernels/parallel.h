#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

/// How CPU kernels use threads and vector units, without either changing the bits.
namespace lockstep::cpu {

/// For all kernels in the process. Starts at 1.
void set_thread_count(int threads);
int thread_count();

enum class InstructionSet { kBaseline, kAvx2, kAvx512 };
/// The widest that this CPU has, within the limit.
InstructionSet instruction_set();
/// For comparing our kernels across instruction sets. oneDNN has its own, ONEDNN_MAX_CPU_ISA.
void limit_instruction_set(InstructionSet widest);
std::string_view to_string(InstructionSet set);

namespace detail {

inline constexpr int64_t kWorthAThread = 32768;

using RangeFunction = void (*)(const void* body, int64_t begin, int64_t end);
void run_ranges(int64_t count, int64_t grain, RangeFunction function, const void* body);

// The body is inlined into each of these, and so is compiled once for each instruction set.
template <class Body>
[[gnu::flatten]] void run_baseline(const void* body, int64_t begin, int64_t end) {
  (*static_cast<const Body*>(body))(begin, end);
}

#ifdef __x86_64__
template <class Body>
[[gnu::flatten, gnu::target("avx2,fma")]] void run_avx2(const void* body, int64_t begin,
                                                        int64_t end) {
  (*static_cast<const Body*>(body))(begin, end);
}

template <class Body>
[[gnu::flatten, gnu::target("avx2,fma,avx512f,avx512dq,avx512bw,avx512vl")]] void run_avx512(
    const void* body, int64_t begin, int64_t end) {
  (*static_cast<const Body*>(body))(begin, end);
}
#endif

}  // namespace detail

/// Calls `body.operator()<floats in a vector>()` on this thread, compiled for the instruction set.
template <class Body>
void with_vector_width(const Body& body) {
  const auto of_width = [&]<int Lanes>() {
    return [&](int64_t /*begin*/, int64_t /*end*/) { body.template operator()<Lanes>(); };
  };
#ifdef __x86_64__
  if (instruction_set() == InstructionSet::kAvx512) {
    const auto widest = of_width.template operator()<16>();
    return detail::run_avx512<decltype(widest)>(&widest, 0, 0);
  }
  if (instruction_set() == InstructionSet::kAvx2) {
    const auto wide = of_width.template operator()<8>();
    return detail::run_avx2<decltype(wide)>(&wide, 0, 0);
  }
#endif
  body.template operator()<4>();
}

/// Calls `body(begin, end)` on ranges that cover the items 0 to `count` - 1, on several threads if
/// there is enough to do. `cost` is roughly the arithmetic operations that one item takes.
///
/// The ranges depend on the thread count, so the result for an item must not depend on its range.
/// To reduce, make the items fixed pieces, and add their results in order afterwards.
/// The body must not throw.
template <class Body>
void parallel_for(int64_t count, int64_t cost, const Body& body) {
  detail::RangeFunction function = detail::run_baseline<Body>;
#ifdef __x86_64__
  if (instruction_set() == InstructionSet::kAvx2) function = detail::run_avx2<Body>;
  if (instruction_set() == InstructionSet::kAvx512) function = detail::run_avx512<Body>;
#endif
  detail::run_ranges(count, (detail::kWorthAThread - 1) / std::max<int64_t>(cost, 1) + 1, function,
                     &body);
}

/// Calls `body(item)` for each item, likewise.
template <class Body>
void for_each(int64_t count, int64_t cost, const Body& body) {
  parallel_for(count, cost, [&](int64_t begin, int64_t end) {
    const Body local = body;  // No store can alias a local copy's captures, so the loop vectorizes.
    for (int64_t item = begin; item < end; ++item) local(item);
  });
}

/// Likewise for items that are each worth a thread.
template <class Body>
void for_each_task(int64_t count, const Body& body) {
  for_each(count, detail::kWorthAThread, body);
}

/// Combines `term(0)` to `term(count - 1)` in sixteen interleaved chains. That order is fixed, and
/// vectorizes on any instruction set.
template <class T, class Term, class Combine>
T reduce(int64_t count, T identity, const Term& term, const Combine& combine) {
  constexpr int64_t kChains = 16;
  T chains[kChains];
  for (T& chain : chains) chain = identity;
  int64_t first = 0;
  for (; first + kChains <= count; first += kChains) {
#pragma GCC unroll 1
    for (int64_t i = 0; i < kChains; ++i) chains[i] = combine(chains[i], term(first + i));
  }
  for (int64_t i = 0; first + i < count; ++i) chains[i] = combine(chains[i], term(first + i));
  T result = identity;
  for (const T chain : chains) result = combine(result, chain);
  return result;
}

template <class Term>
auto sum(int64_t count, const Term& term) {
  using T = decltype(term(0));
  return reduce(count, T{0}, term, [](T a, T b) { return a + b; });
}

}  // namespace lockstep::cpu
