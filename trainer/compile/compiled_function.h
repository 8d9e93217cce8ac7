#pragma once

#include <list>
#include <optional>
#include <string>

#include "trainer/compile/engine.h"
#include "trainer/compile/executable.h"
#include "trainer/compile/passes.h"

namespace lockstep::compile {

struct Options {
  /// See `make_pipeline`.
  std::vector<std::string> disabled_passes;
  Engines engines;
  /// Makes a function that cannot be traced an InputError, where it would otherwise run eagerly.
  bool strict = false;
  /// Receives text and DOT after each pass, unless it is empty.
  std::string dump_directory;
};

/// A function of tensors that runs as a static graph.
///
/// The first call traces it. Later calls replay the graph for as long as its guards hold, and
/// otherwise trace again. Row counts and offsets are not guarded, so ragged batches share a graph.
///
/// The function must get all that varies from its inputs, from state tensors, or from an Attr.
class CompiledFunction {
 public:
  /// Graphs that are kept. The least recently used goes first.
  static constexpr size_t kMostGraphs = 8;

  CompiledFunction(std::string name, Function function, Options options = {});

  /// The outputs are valid until the next call. Inside `grad` or another trace, this just calls the
  /// function, so that its ops are recorded there.
  Tensors operator()(const Tensors& inputs);

  struct Statistics {
    int64_t traces = 0;
    int64_t eager_calls = 0;
    size_t graphs = 0;
    size_t replays = 0;
    size_t arena_bytes = 0;
    /// The failed guard behind the latest retrace.
    std::string last_retrace;
  };
  Statistics statistics() const;

 private:
  struct Entry {
    Guards guards;
    /// Empty where the function runs eagerly.
    std::optional<Executable> executable;
    std::string why_eager;
    /// The ids of the tensors that the graph has captured.
    std::unordered_set<uint64_t> captured;
  };

  /// Both leave the entry at the front of the cache.
  bool find_entry(const InputSignatures& signatures);
  void add_entry(const Tensors& inputs, const InputLayout& layout);
  Tensors run_eagerly(const Tensors& inputs, std::string_view reason);

  std::string name_;
  Function function_;
  Options options_;
  std::vector<Pass> passes_;
  /// The most recently used first.
  std::list<Entry> cache_;
  Statistics statistics_;
};

}  // namespace lockstep::compile
