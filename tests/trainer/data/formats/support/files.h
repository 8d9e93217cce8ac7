#pragma once

#include <string>
#include <string_view>

#include "config/job.pb.h"

namespace lockstep::data {

/// From protobuf text, such as `format: SLOTS value_first: true`.
config::Data parse_settings(const std::string& text);

std::string gzipped(std::string_view bytes);
/// One frame, with a checksum.
std::string zstd_packed(std::string_view bytes);
/// `utf8` in another encoding, which must have all its characters.
std::string encoded(std::string_view utf8, const std::string& encoding);

}  // namespace lockstep::data
