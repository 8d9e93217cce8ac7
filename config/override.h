#pragma once

#include <string>

#include "config/load.h"

namespace lockstep::config {

/// Applies one command-line assignment, which replaces the field's whole value:
///
///   train.epochs=2    data.train=a.csv    model.layer[2].dropout.rate=0.3
///   optimizer.sgd={momentum:0.9}    data.valid=    (an empty value clears the field)
void apply_override(const std::string& assignment, Job& job, Origins& origins);

}  // namespace lockstep::config
