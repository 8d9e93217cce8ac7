#pragma once

#include <string>
#include <vector>

#include "checkpoint/reader.h"

namespace lockstep::checkpoint {

/// One line for each way in which the training state of two checkpoints or models differs: step,
/// data position, labels, vocabularies, and the bits of every tensor. Empty if they are equal.
std::vector<std::string> differences(const Reader& first, const Reader& second);

}  // namespace lockstep::checkpoint
