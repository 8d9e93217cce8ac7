#pragma once

#include <string>

#include "config/job.pb.h"
#include "trainer/data/formats/line_reader.h"

namespace lockstep::data {

/// `settings.format`, or what the name and first line of the first part show.
config::Data::Format detect_format(const config::Data& settings, const std::string& path);

/// The same for a file that is open, which may be a pipe. Takes no line but blank ones.
config::Data::Format detect_format(const config::Data& settings, LineReader& lines);

/// FASTTEXT or JSONL, whose lines show what they are. Otherwise AUTO.
config::Data::Format format_of_line(std::string_view line);

/// Throws an InputError if `assignment`, such as "data.delimiter=;", gives a value to a setting
/// that files of this format have no use for.
void refuse_if_unused(const std::string& assignment, config::Data::Format format);

}  // namespace lockstep::data
