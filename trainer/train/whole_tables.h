#pragma once

#include <functional>
#include <string>

#include "comm/world.h"
#include "trainer/train/kept_weights.h"

namespace lockstep::job {

/// Like `Group::from_leader`, and `work` is given `weights` with none split. As it reads the rows
/// of a sharded table, their owners send them, so no rank holds more than it reads at a time.
/// Only rank 0 needs weights, unless some are split.
std::string with_whole_tables(comm::World& world, const Weights& weights,
                              const std::function<std::string(const Weights&)>& work);

}  // namespace lockstep::job
