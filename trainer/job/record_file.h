#pragma once

#include <string>
#include <string_view>
#include <vector>

// TFRecord, the framing of TensorBoard's files: a length, its checksum, a payload and its checksum.

namespace lockstep::job {

std::string frame_record(std::string_view payload);

/// The payloads of the sound records in `bytes`, which may begin in mid-record, and be damaged.
std::vector<std::string_view> read_records(std::string_view bytes);

/// The whole record around one of those payloads.
std::string_view record_around(std::string_view payload);

/// Whether `bytes` are the beginning of a record, and not all of it.
bool is_torn_record(std::string_view bytes);

}  // namespace lockstep::job
