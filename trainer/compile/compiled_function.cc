#include "trainer/compile/compiled_function.h"

#include <algorithm>

#include "base/log.h"
#include "trainer/compile/dump.h"
#include "trainer/compile/trace.h"
#include "trainer/graph/apply.h"

namespace lockstep::compile {

CompiledFunction::CompiledFunction(std::string name, Function function, Options options)
    : name_(std::move(name)),
      function_(std::move(function)),
      options_(std::move(options)),
      passes_(make_pipeline(options_.disabled_passes, options_.engines)) {}

Tensors CompiledFunction::operator()(const Tensors& inputs) {
  if (current_context().graph != nullptr) return function_(inputs);

  const InputLayout layout(specs_of(inputs));
  if (!find_entry(signatures_of(inputs, layout))) add_entry(inputs, layout);
  Entry& entry = cache_.front();
  if (!entry.executable) return run_eagerly(inputs, entry.why_eager);
  // The graph takes the two for different values, and would get their gradients wrong.
  if (std::ranges::any_of(
          inputs, [&](const Tensor& input) { return entry.captured.contains(input.id()); })) {
    return run_eagerly(inputs, "an input is a tensor that it also reads as state");
  }
  return entry.executable->run(inputs, layout);
}

bool CompiledFunction::find_entry(const InputSignatures& signatures) {
  std::optional<std::string> latest_failure;
  for (auto entry = cache_.begin(); entry != cache_.end(); ++entry) {
    const std::optional<std::string> failure = first_failure(entry->guards, signatures);
    if (!failure) {
      cache_.splice(cache_.begin(), cache_, entry);
      return true;
    }
    if (!latest_failure) latest_failure = failure;
  }
  if (latest_failure) {
    statistics_.last_retrace = *latest_failure;
    log::info("tracing {} again: {}", name_, *latest_failure);
  }
  return false;
}

void CompiledFunction::add_entry(const Tensors& inputs, const InputLayout& layout) {
  Trace traced = trace(function_, inputs);
  ++statistics_.traces;
  if (cache_.size() == kMostGraphs) cache_.pop_back();
  if (!traced.program) {
    cache_.push_front({.guards = std::move(traced.guards), .why_eager = traced.why_not});
    return;
  }
  std::unordered_set<uint64_t> captured;
  for (const Tensor& tensor : traced.program->captured()) captured.insert(tensor.id());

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
  cache_.push_front({std::move(traced.guards), Executable(std::move(program), reuse_memory), "",
                     std::move(captured)});
}

Tensors CompiledFunction::run_eagerly(const Tensors& inputs, std::string_view reason) {
  if (options_.strict) throw InputError("{} cannot be a static graph: {}", name_, reason);
  if (statistics_.eager_calls++ == 0) {
    log::warn("{} runs eagerly, and not as a static graph: {}. --strict_graph makes this an error",
              name_, reason);
  }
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
