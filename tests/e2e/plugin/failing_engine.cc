// An engine that takes matmuls of a varying number of rows of 8, and has the fault that the macro
// FAULT names.

#include <string_view>

#include "trainer/engines/plugin_api.h"

#ifndef FAULT
#define FAULT "RUN"
#endif

const LockstepEngine* lockstep_engine() {
  static constexpr std::string_view kFault = FAULT;
  static constexpr LockstepEngine kEngine = {
      kFault == "VERSION" ? 999U : uint32_t{LOCKSTEP_ENGINE_VERSION},
      "failing",
      LOCKSTEP_DEVICE_CPU,
      [](const LockstepNode* node, const LockstepBuffer* buffers) {
        const LockstepBuffer& first = buffers[node->inputs[0]];
        return std::string_view(node->op) == "matmul" && first.rows == -1 && first.width == 8 ? 1
                                                                                              : 0;
      },
      [](const LockstepNode*, size_t, const LockstepBuffer*, void**) {
        return kFault == "BUILD" ? "no licence" : nullptr;
      },
      [](void*, const LockstepBuffer*, void*) { return "on fire"; },
      [](void*) {}};
  return &kEngine;
}
