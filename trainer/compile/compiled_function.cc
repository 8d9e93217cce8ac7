#include "trainer/compile/compiled_function.h"

#include <algorithm>

#include "base/log.h"
#include "trainer/compile/dump.h"
#include "trainer/compile/trace.h"
#include "trainer/graph/context.h"

namespace lockstep::compile {

CompiledFunction::CompiledFunction(std::string name, Function function, Options options)
    : name_(std::move(name)),
      function_(std::move(function)),
      options_(std::move(options)),
      passes_(make_pipeline(options_.disabled_passes, options_.engines)) {}

Tensors CompiledFunction::operator()(const Tensors& inputs) {
  if (current_context().graph != nullptr) return function_(inputs);

  const InputLayout layout(specs_of(inputs));
  const InputSignatures signatures = layout.signatures();
  std::optional<std::string> latest_failure;
  for (auto entry = cache_.begin(); entry != cache_.end(); ++entry) {
    const std::optional<std::string> failure = first_failure(entry->guards, signatures);
    if (!failure) {
      cache_.splice(cache_.begin(), cache_, entry);
      return entry->executable ? entry->executable->run(inputs, layout) : run_eagerly(inputs);
    }
    if (!latest_failure) latest_failure = failure;
  }
  if (latest_failure) {
    statistics_.last_retrace = *latest_failure;
    log::info("tracing {} again: {}", name_, *latest_failure);
  }
  return compile_and_run(inputs, layout);
}

Tensors CompiledFunction::compile_and_run(const Tensors& inputs, const InputLayout& layout) {
  Trace traced = trace(function_, specs_of(inputs));
  ++statistics_.traces;
  if (cache_.size() == kMostGraphs) cache_.pop_back();
  if (!traced.program) {
    if (options_.strict) throw InputError("{} cannot be a static graph: {}", name_, traced.why_not);
    if (statistics_.eager_calls == 0) {
      log::warn(
          "{} runs eagerly, and not as a static graph: {}. --strict_graph makes this an error",
          name_, traced.why_not);
    }
    cache_.push_front({std::move(traced.guards)});
    return run_eagerly(inputs);
  }

  GraphDump dump(options_.dump_directory, fmt::format("{}{}", name_, statistics_.traces));
  dump.write("traced", *traced.program, to_text(traced.guards));
  Program program =
      run_passes(std::move(*traced.program), passes_,
                 [&](const std::string& pass, const Program& result) { dump.write(pass, result); });
  const bool reuse_memory = std::ranges::count(options_.disabled_passes, kMemoryPlan) == 0;
  if (!options_.dump_directory.empty()) {
    const Replay first(program, layout.capacities(), reuse_memory);
    dump.write(kMemoryPlan, first.program(), "", &first.memory_plan());
  }
  Entry& entry = cache_.emplace_front(Entry{std::move(traced.guards)});
  return entry.executable.emplace(std::move(program), reuse_memory).run(inputs, layout);
}

Tensors CompiledFunction::run_eagerly(const Tensors& inputs) {
  ++statistics_.eager_calls;
  return function_(inputs);
}

CompiledFunction::Statistics CompiledFunction::statistics() const {
  Statistics statistics = statistics_;
  for (const Entry& entry : cache_) {
    if (!entry.executable) continue;
    ++statistics.graphs;
    statistics.replays += entry.executable->replays().size();
    statistics.arena_bytes += entry.executable->arena_bytes();
  }
  return statistics;
}

}  // namespace lockstep::compile
