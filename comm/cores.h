#pragma once

#include "comm/world.h"

namespace lockstep::comm {

/// This rank's share of its host's cores, at least 1: the cores that it may run on, divided among
/// the ranks that may run there too, and held to the container's CPU quota. Collective.
int share_of_cores(World& world);

}  // namespace lockstep::comm
