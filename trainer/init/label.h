#pragma once

#include <string>
#include <vector>

#include "trainer/init/columns.h"

namespace lockstep::init {

struct LabelChoice {
  size_t column;
  /// Such as "by its name". Empty if the user chose it.
  std::string reason;
};

/// The column that --label names, or else the likeliest. Throws an InputError if there is none.
LabelChoice choose_label(const std::vector<Column>& columns, const Request& request,
                         const config::Data& settings);

/// The task that was asked for, or else the one that the label's values suggest. Throws an
/// InputError if the label does not suit it.
config::Task choose_task(const Profile& label, const Request& request);

/// The column that a language model reads: the one with the most phrases.
size_t choose_text(const std::vector<Column>& columns, const Request& request);

}  // namespace lockstep::init
