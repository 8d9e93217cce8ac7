#pragma once

#include "config/load.h"
#include "trainer/data/summary.h"

namespace lockstep::job {

/// Throws an InputError, which names the field, for a config that would run and could not learn
/// what it sets out to. A resume passes the config that the run has had so far as `before`, and is
/// refused only for what it brings in itself.
void check_can_learn(const config::LoadedJob& config, const data::Summary& summary,
                     const config::Job* before = nullptr);

}  // namespace lockstep::job
