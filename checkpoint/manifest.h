#pragma once

#include <string>
#include <string_view>

#include "checkpoint/manifest.pb.h"

namespace lockstep::checkpoint {

inline constexpr uint32_t kFormatVersion = 1;
inline constexpr std::string_view kManifestFile = "manifest.pb";
inline constexpr std::string_view kModelFile = "model.safetensors";

/// Stamps the format version and appends the checksum. Equal manifests give equal bytes.
std::string encode_manifest(Manifest manifest);

/// Throws a DamagedError, naming `path`, if the bytes are not a sound manifest, and an InputError
/// if a later release wrote them.
Manifest decode_manifest(std::string_view bytes, const std::string& path);

}  // namespace lockstep::checkpoint
