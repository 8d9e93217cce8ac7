#include "trainer/tensor/hidden_values.h"

namespace lockstep {
namespace {

thread_local uint64_t thread_first_visible_id = 0;

}  // namespace

void hide_values(uint64_t first_visible_id) { thread_first_visible_id = first_visible_id; }

uint64_t first_visible_id() { return thread_first_visible_id; }

void refuse_while_tracing(std::string_view what) {
  if (first_visible_id() != 0) throw HiddenValueError("{} cannot be used while tracing", what);
}

}  // namespace lockstep
