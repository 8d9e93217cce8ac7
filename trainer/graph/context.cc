#include "trainer/graph/context.h"

#include <utility>

#include "trainer/tensor/hidden_values.h"

namespace lockstep {
namespace {

thread_local Context thread_context;

}  // namespace

const Context& current_context() { return thread_context; }

ContextScope::ContextScope(const Context& context)
    : outer_(std::exchange(thread_context, context)) {
  hide_values(context.first_traced_id);
}

ContextScope::~ContextScope() {
  thread_context = outer_;
  hide_values(outer_.first_traced_id);
}

}  // namespace lockstep
