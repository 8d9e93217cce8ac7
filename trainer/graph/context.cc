#include "trainer/graph/context.h"

#include <utility>

namespace lockstep {
namespace {

thread_local Context thread_context;

}  // namespace

const Context& current_context() { return thread_context; }

ContextScope::ContextScope(const Context& context)
    : outer_(std::exchange(thread_context, context)) {}

ContextScope::~ContextScope() { thread_context = outer_; }

}  // namespace lockstep
