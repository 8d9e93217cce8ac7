#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "trainer/init/propose.h"

namespace lockstep::init {

/// The first few, each in quotes, and how many more there are.
std::string quote_some(const std::vector<std::string>& names);

/// With a space for each control character, so that it cannot end a comment or drive a terminal.
std::string on_one_line(std::string text);

/// One word of a shell's command, on one line.
std::string shell_word(std::string_view text);

/// The job as protobuf text, with each note as a comment above its field. The text has been through
/// the config loader, and gave the same job.
std::string config_text(const Proposal& proposal);

}  // namespace lockstep::init
