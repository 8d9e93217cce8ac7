#pragma once

#include <string>

#include "trainer/compile/guards.h"
#include "trainer/compile/memory_plan.h"

namespace lockstep::compile {

/// One line for each node, under the headings "forward" and "backward". With a plan, each value
/// shows its offset in the arena.
std::string to_text(const Program& program, const MemoryPlan* plan = nullptr);
std::string to_text(const Guards& guards);
/// For Graphviz.
std::string to_dot(const Program& program);

/// Writes the stages of one compilation as <prefix>-00-traced.txt, <prefix>-00-traced.dot, ...
class GraphDump {
 public:
  /// Writes nothing if `directory` is empty. Replaces an earlier dump of the same prefix.
  GraphDump(std::string directory, std::string prefix)
      : directory_(std::move(directory)), prefix_(std::move(prefix)) {}

  /// `preamble` goes at the top of the text.
  void write(std::string_view stage, const Program& program, const std::string& preamble = "",
             const MemoryPlan* plan = nullptr);

 private:
  std::string directory_;
  std::string prefix_;
  int stages_ = 0;
};

}  // namespace lockstep::compile
